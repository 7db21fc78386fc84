import { readBody } from '@tacet/runtime/net';
import { field } from '@tacet/shared/bhttp';
import { decodeUtf8, utf8 } from '@tacet/shared/bytes';
import type { KeyPeriod } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { Limits, mediaTypeOf } from '@tacet/shared/http';
import {
  decodeBatchResponse,
  encodeBatchRequest,
  GATEWAY_ISSUER,
  MAX_BATCH,
  type PendingToken,
  periodChallenge,
  SCOPE_NAME,
  TokenKey,
  TokenMediaType,
  widestFirst,
} from '@tacet/shared/tokens';
import { z } from 'zod';
import type { Link } from '../link/link.ts';
import type { Label } from './shelf.ts';
import { nameOf } from './shelves.ts';

const MAX_SECRET_BYTES = 128;
/** Under `cover` a batch takes slots from calls. This many cross in three cells of 1 KiB. */
const COVER_BATCH = 8;
const TIMEOUT_MS = 60_000;
const TIMEOUT_TICKS = 600;

const listing = z.object({
  batch: z.int().min(1).max(MAX_BATCH),
  'token-keys': z.array(
    z.object({
      'token-key': z.string(),
      scope: z.string().regex(SCOPE_NAME),
      agents: z.array(z.string()).optional(),
      operations: z.array(z.string()).optional(),
      remaining: z.int().min(0),
    }),
  ),
});
const problem = z.object({ title: z.string().regex(/^[A-Z_]{1,64}$/), detail: z.string().max(500) });

/** The account's right to draw under one published key. */
export interface Grant {
  readonly name: string;
  readonly label: Label;
  readonly batch: number;
  remaining: number;
}

/** Draws tokens from the gateway's own issuer. Each request that it makes shows the account's secret. */
export class Supplier {
  readonly #link: Link;
  readonly #gatewayKey: string;
  readonly #secret: Uint8Array;
  readonly #calls = new Set<AbortController>();
  /** Batches whose answer never came, by grant. Sent again as they were, they cost no more quota. */
  readonly #unanswered = new Map<string, PendingToken[][]>();

  constructor(link: Link, gatewayKey: string, secret: string) {
    this.#link = link;
    this.#gatewayKey = gatewayKey;
    this.#secret = utf8(secret);
  }

  /** Widest scope first. A key that is not in the signed directory could be this account's alone, and is left out. */
  async grants(): Promise<Grant[]> {
    const { batch, 'token-keys': keys } = readJson(listing, await this.#call(TokenMediaType.directory));
    const grants = keys.flatMap(({ 'token-key': padded, remaining, ...scope }) => {
      const tokenKey = padded.replace(/=+$/, '');
      const listed = this.#link.directory.periods.filter((period) => period.tokenKeys.includes(tokenKey));
      return listed.map(({ start, end, generation }: KeyPeriod): Grant => {
        const label = { version: 1 as const, start, end, generation, tokenKey, ...scope };
        const size = this.#link.profile === 'cover' ? Math.min(batch, COVER_BATCH) : batch;
        return { name: nameOf(label), label, batch: size, remaining };
      });
    });
    for (const name of this.#unanswered.keys()) {
      if (!grants.some((grant) => grant.name === name)) this.#unanswered.delete(name);
    }
    return grants.sort((a, b) => a.label.start - b.label.start || widestFirst(a.label, b.label));
  }

  canDraw(grant: Grant): boolean {
    return grant.remaining > 0 || !!this.#unanswered.get(grant.name)?.length;
  }

  /** One batch, which comes back short when it meets the end of the quota. */
  async draw(grant: Grant): Promise<Uint8Array[]> {
    const pending = this.#unanswered.get(grant.name)?.pop() ?? this.#blind(grant);
    let answer: Uint8Array;
    try {
      answer = await this.#call(
        TokenMediaType.batchResponse,
        encodeBatchRequest(pending.map(({ request }) => request)),
      );
    } catch (error) {
      if (error instanceof TacetError && error.code === 'QUOTA_EXCEEDED') {
        grant.remaining = 0;
        return [];
      }
      // The operator may have lowered the size of a batch, and this one would then be refused for ever.
      if (!(error instanceof TacetError && error.code === 'TOKEN_REQUEST_TOO_LARGE')) {
        this.#unanswered.set(grant.name, [...(this.#unanswered.get(grant.name) ?? []), pending]);
      }
      throw error;
    }
    const responses = readAnswer(() => decodeBatchResponse(answer));
    if (responses.length !== pending.length || !responses.some(Boolean)) throw badAnswer();
    const tokens = pending.flatMap(({ finalize }, index) => (responses[index] ? [finalize(responses[index])] : []));
    if (tokens.length < pending.length) grant.remaining = 0;
    return tokens;
  }

  abort(reason: TacetError): void {
    for (const call of this.#calls) call.abort(reason);
  }

  #blind({ label, batch }: Grant): PendingToken[] {
    const challenge = periodChallenge(this.#gatewayKey, label, GATEWAY_ISSUER);
    return new TokenKey(Buffer.from(label.tokenKey, 'base64url')).blind(challenge, batch);
  }

  async #call(answerType: string, body?: Uint8Array): Promise<Uint8Array> {
    if (this.#secret.length > MAX_SECRET_BYTES) {
      throw new TacetError('ACCOUNT_UNKNOWN', 'This is too long for an account secret. Check TACET_ACCOUNT.');
    }
    const call = new AbortController();
    const tickMs = this.#link.directory.periods[0]?.cell.tickMs ?? 0;
    const timer = setTimeout(
      () => call.abort(new TacetError('TOKEN_ISSUER_BUSY', 'The issuer did not answer in time. Try again later.')),
      Math.max(TIMEOUT_MS, TIMEOUT_TICKS * tickMs),
    );
    this.#calls.add(call);
    try {
      const reply = await this.#link.call({
        agent: '',
        operation: 'IssueTokens',
        credential: this.#secret,
        path: '/tokens',
        signal: call.signal,
        ...(body
          ? { method: 'POST', headers: [['content-type', TokenMediaType.batchRequest]], body }
          : { method: 'GET' }),
      });
      const content = await readBody(reply.body, Limits.directoryBytes);
      if (reply.status >= 400) {
        const { title: code, detail } = readJson(problem, content);
        throw new TacetError(code, detail);
      }
      const type = mediaTypeOf(field(reply.headers, 'content-type'));
      if (![200, 206].includes(reply.status) || type !== answerType) throw badAnswer();
      return content;
    } catch (error) {
      throw call.signal.aborted ? call.signal.reason : error;
    } finally {
      clearTimeout(timer);
      this.#calls.delete(call);
    }
  }
}

function readJson<S extends z.ZodType>(schema: S, bytes: Uint8Array): z.output<S> {
  return readAnswer(() => schema.parse(JSON.parse(decodeUtf8(bytes))));
}

function readAnswer<T>(read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw badAnswer(cause);
  }
}

function badAnswer(cause?: unknown): TacetError {
  return new TacetError('TOKEN_RESPONSE_INVALID', "The issuer's answer is malformed. Tell its operator.", { cause });
}
