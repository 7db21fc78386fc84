export { jsonFault } from './json-fault.ts';

/**
 * A fault with a stable `code` to match on, and a message that says what happened and what to do.
 * Messages hold no secret and no content.
 */
export class TacetError extends Error {
  override name = 'TacetError';
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** The text of anything that was thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
