import { readBody } from '@tacet/runtime/net';
import { decodeUtf8 } from '@tacet/shared/bytes';
import { TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import {
  CHANGE_PATH,
  decodeBatchResponse,
  drawCredential,
  encodeBatchRequest,
  GATEWAY_ISSUER,
  isJwt,
  MAX_JWT_BYTES,
  periodChallenge,
  SCOPE_NAME,
  TokenKey,
  TokenMediaType,
  VOUCHER_VALUES,
  VOUCHERS_PATH,
  type VoucherOffer,
} from '@tacet/shared/tokens';
import { z } from 'zod';
import type { CallRequest, Link } from '../link/index.ts';
import type { HeldAccount } from './account.ts';
import type { Order } from './stock.ts';
import type { KeySet } from './store.ts';

const MAX_SECRET_BYTES = 128;
/** Only for an issuer that never answers. A draw may wait out a retirement, and then has one cell in 16 ticks. */
const TIMEOUT_MS = 5 * 60_000;
const TIMEOUT_TICKS = 4000;

const listing = z.object({
  offers: z.array(
    z.object({
      id: z.string(),
      scope: z.string().regex(SCOPE_NAME),
      agents: z.array(z.string()).optional(),
      operations: z.array(z.string()).optional(),
      allowance: z.int().min(0),
      remaining: z.int().min(0),
    }),
  ),
});
const problem = z.object({ title: z.string().regex(/^[A-Z_]{1,64}$/), detail: z.string().max(500) });

/** What a request shows the issuer: an account, or a voucher. */
type Shown = Pick<CallRequest, 'operation' | 'credential' | 'urgent' | 'headers'>;

const keyOf = ({ keys }: KeySet, value: number): TokenKey =>
  new TokenKey(Buffer.from(keys[VOUCHER_VALUES.indexOf(value)] ?? '', 'base64url'));

/** How an offer names its keys. */
export const idOf = (set: KeySet): string => Buffer.from(keyOf(set, 1).id).toString('base64url');

/** The gateway's issuer, as a wallet asks it. `urgent` lets a request that names the account use the lane's idle cells. */
export class IssuerClient {
  readonly #link: Link;
  readonly #gatewayKey: string;
  readonly #account: HeldAccount | undefined;
  readonly #closed: AbortSignal;

  constructor(link: Link, gatewayKey: string, account: HeldAccount | undefined, closed: AbortSignal) {
    this.#link = link;
    this.#gatewayKey = gatewayKey;
    this.#account = account;
    this.#closed = closed;
  }

  async offers(urgent: boolean): Promise<VoucherOffer[]> {
    const answer = await this.#call({ ...(await this.#named(urgent)), method: 'GET', path: VOUCHERS_PATH });
    return readAnswer(() => listing.parse(JSON.parse(decodeUtf8(answer)))).offers;
  }

  /** Resolves to the order's vouchers. Only a draw shows the account. */
  async fill(set: KeySet, { seed, values, voucher }: Order, urgent = false): Promise<Uint8Array[]> {
    const challenge = periodChallenge(this.#gatewayKey, set, GATEWAY_ISSUER);
    const blinded = new Map<number, ReturnType<TokenKey['blind']>>();
    for (const value of new Set(values)) {
      blinded.set(value, keyOf(set, value).blindFrom(seed, challenge, values.filter((each) => each === value).length));
    }
    const pending = values.flatMap((value) => blinded.get(value)?.shift() ?? []);
    const shown: Shown = voucher ? { operation: 'ChangeVoucher', credential: voucher } : await this.#named(urgent);
    const answer = await this.#call({
      ...shown,
      method: 'POST',
      path: voucher ? CHANGE_PATH : `${VOUCHERS_PATH}/${idOf(set)}`,
      headers: [...(shown.headers ?? []), ['content-type', TokenMediaType.batchRequest]],
      body: encodeBatchRequest(pending.map(({ request }) => request)),
    });
    const responses = readAnswer(() => decodeBatchResponse(answer));
    return pending.map(({ finalize }, index) => finalize(responses[index] ?? new Uint8Array()));
  }

  async #named(urgent: boolean): Promise<Shown> {
    const account = (await this.#account?.current()) ?? '';
    const named = { operation: 'IssueTokens', credential: drawCredential(account), urgent } as const;
    if (isJwt(account)) {
      if (account.length <= MAX_JWT_BYTES) return { ...named, headers: [['authorization', `Bearer ${account}`]] };
      throw new TacetError(
        'ACCOUNT_JWT_INVALID',
        `The JWT is over ${MAX_JWT_BYTES} bytes. Ask for one with fewer claims.`,
      );
    }
    if (named.credential.length <= MAX_SECRET_BYTES) return named;
    throw new TacetError('ACCOUNT_UNKNOWN', 'This is too long for an account secret. Check TACET_ACCOUNT.');
  }

  async #call(request: Omit<CallRequest, 'agent' | 'signal'>): Promise<Uint8Array> {
    this.#closed.throwIfAborted();
    const call = new AbortController();
    const close = (): void => call.abort(this.#closed.reason);
    this.#closed.addEventListener('abort', close);
    const timer = setTimeout(
      () => call.abort(new TacetError('ISSUER_UNREACHABLE', 'The issuer did not answer in time. Try again later.')),
      Math.max(TIMEOUT_MS, TIMEOUT_TICKS * (this.#link.directory.periods[0]?.cell.tickMs ?? 0)),
    );
    try {
      const reply = await this.#link.call({ ...request, agent: '', signal: call.signal });
      const content = await readBody(reply.body, Limits.directoryBytes);
      if (reply.status === 200) return content;
      const { title: code, detail } = readAnswer(() => problem.parse(JSON.parse(decodeUtf8(content))));
      throw TacetError.passOn(code, detail);
    } catch (error) {
      throw call.signal.aborted ? call.signal.reason : error;
    } finally {
      clearTimeout(timer);
      this.#closed.removeEventListener('abort', close);
    }
  }
}

function readAnswer<T>(read: () => T): T {
  try {
    return read();
  } catch (cause) {
    throw new TacetError('TOKEN_RESPONSE_INVALID', "The issuer's answer is malformed. Tell its operator.", { cause });
  }
}
