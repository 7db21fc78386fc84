import type { ErrorCode } from './codes.ts';

export { ERROR_CODES, type ErrorCode, isFinal } from './codes.ts';
export { jsonFault } from './json-fault.ts';

/**
 * A fault with a stable `code` to match on, and a message that says what happened and what to do.
 * Messages hold no secret and no content.
 */
export class TacetError extends Error {
  override name = 'TacetError';
  /** A peer, or a later version, may send a code that is not in the table. */
  readonly code: ErrorCode | (string & {});

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }

  /** An error with a code that was raised elsewhere, as on the wire or in a store. The code passes through unchecked. */
  static passOn(code: string, message: string, options?: ErrorOptions): TacetError {
    return new TacetError(code as ErrorCode, message, options);
  }
}

export function hasCode(error: unknown, ...codes: readonly ErrorCode[]): error is TacetError & { code: ErrorCode } {
  return error instanceof TacetError && (codes as readonly string[]).includes(error.code);
}

/** The text of anything that was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
