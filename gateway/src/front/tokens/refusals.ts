import { utf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { MediaType } from '@tacet/shared/http';
import type { Reply } from '../../service.ts';

/** Each refusal's HTTP status and message. A message travels in one cell, so it stays under 200 bytes. */
export const REFUSALS = {
  TOKEN_MISSING: [
    407,
    'This gateway needs a token for each call. Ask its operator for an account, and set TACET_ACCOUNT.',
  ],
  TOKEN_INVALID: [407, 'The token was not issued for this gateway, or was altered. Draw new tokens.'],
  TOKEN_EXPIRED: [407, "The token's key has expired, was retired or is not this gateway's. Draw new tokens."],
  TOKEN_EARLY: [407, "The token's key period has not begun. Check this machine's clock."],
  TOKEN_SPENT: [407, 'The token was spent on another call. Use a new one, and never copy or restore a wallet.'],
  TOKEN_SCOPE: [407, "The token's scope does not cover this agent and operation. Ask the operator for one that does."],
  ACCOUNT_MISSING: [401, 'Drawing tokens needs an account secret. Ask the operator for one, and set TACET_ACCOUNT.'],
  ACCOUNT_UNKNOWN: [401, 'This gateway has no account with that secret. Check TACET_ACCOUNT, or ask the operator.'],
  ACCOUNT_JWT_INVALID: [401, "The JWT is not signed by this gateway's OIDC provider. Check where it comes from."],
  ACCOUNT_JWT_EXPIRED: [401, 'The JWT has expired. Give the client a file or a function that keeps it fresh.'],
  ACCOUNT_PROVIDER_DOWN: [503, "The gateway cannot get its OIDC provider's keys. Try again, or tell the operator."],
  ACCOUNT_REVOKED: [403, 'This account has been revoked. Ask the operator for a new one.'],
  ACCOUNT_SCOPE: [403, "The gateway signs no tokens for this account's scopes. Ask the operator to check them."],
  QUOTA_EXCEEDED: [
    429,
    "The account's quota for this period is used up. Wait for the next, or ask the operator to raise it.",
  ],
  TOKEN_KEY_UNKNOWN: [422, 'The request names no key that this account may draw under now. Fetch the keys again.'],
  TOKEN_REQUEST_INVALID: [
    422,
    'The token request is malformed. Send requests of type 2, singly or in a generic batch.',
  ],
  TOKEN_REQUEST_TOO_LARGE: [422, 'The batch is too large. Ask for no more tokens than `batch` in GET /tokens.'],
  TOKEN_MEDIA_TYPE: [415, 'Send application/private-token-request or application/private-token-generic-batch-request.'],
  TOKEN_PATH_UNKNOWN: [404, 'The issuer has no such path or method. It answers /tokens, /vouchers and /change.'],
  TOKEN_SIGNING_FAILED: [500, 'The issuer could not sign, and has charged nothing. Tell its operator.'],
  TOKEN_ISSUER_BUSY: [503, 'The issuer is busy, or is making new keys. Try again in a moment.'],
} as const satisfies Record<string, readonly [number, string]>;

type RefusalCode = keyof typeof REFUSALS;

export function refusal(code: RefusalCode): TacetError {
  return new TacetError(code, REFUSALS[code][1]);
}

/** The HTTP status that stands for a refusal under `bare`. A 407 needs `Proxy-Authenticate` beside it. */
export function tokenErrorStatus(code: string): number | undefined {
  return Object.hasOwn(REFUSALS, code) ? REFUSALS[code as RefusalCode][0] : undefined;
}

export function parseRequest<T>(decode: (bytes: Uint8Array) => T, body: Uint8Array): T {
  try {
    return decode(body);
  } catch {
    throw refusal('TOKEN_REQUEST_INVALID');
  }
}

export function problem(status: number, { code, message }: TacetError): Reply {
  return reply(status, MediaType.problem, utf8(JSON.stringify({ status, title: code, detail: message })));
}

export function reply(status: number, contentType: string, body: Uint8Array): Reply {
  return { status, headers: [['content-type', contentType]], body };
}
