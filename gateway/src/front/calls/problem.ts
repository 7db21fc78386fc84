import { encodeResponse, type Fields } from '@tacet/shared/bhttp';
import { utf8 } from '@tacet/shared/bytes';
import { MediaType, ProblemType } from '@tacet/shared/http';
import { tokenErrorStatus } from '../tokens/index.ts';

const STATUS: Readonly<Record<string, number>> = {
  MALFORMED: 400,
  CLOCK_SKEW: 400,
  OPERATION_MISMATCH: 400,
  // The name that cA2A gives a malformed request.
  TRANSPORT_ERROR: 400,
  PROFILE_REFUSED: 403,
  UNKNOWN_AGENT: 403,
  NOT_FOUND: 404,
  MAILBOX_NOT_FOUND: 404,
  CA2A_NOT_OFFERED: 404,
  TOKEN_NOT_NEEDED: 404,
  REPLAYED: 409,
  TOO_LARGE: 413,
  EXPECTATION_FAILED: 417,
  INTERNAL: 500,
  OVERLOADED: 503,
  GATEWAY_STOPPING: 503,
  STORE_UNAVAILABLE: 503,
};

export function statusOf(code: string): number {
  return STATUS[code] ?? tokenErrorStatus(code) ?? 502;
}

/** The BHTTP response that tells a standard OHTTP client of a fault found after decrypting (RFC 9458 §5.2). */
export function problemResponse({ code, message }: { code: string; message: string }, extra: Fields = []): Uint8Array {
  const status = statusOf(code);
  const type = code === 'CLOCK_SKEW' ? ProblemType.date : undefined;
  return encodeResponse({
    status,
    headers: [
      ['content-type', MediaType.problem],
      ['cache-control', 'no-store'],
      ['date', new Date().toUTCString()],
      ...extra,
    ],
    content: utf8(JSON.stringify({ type, status, title: code, detail: message })),
  });
}
