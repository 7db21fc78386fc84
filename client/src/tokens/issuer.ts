import { readBody } from '@tacet/runtime/net';
import { type Fields, field } from '@tacet/shared/bhttp';
import { decodeUtf8 } from '@tacet/shared/bytes';
import { hasCode, TacetError } from '@tacet/shared/errors';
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
  TICKET,
  TICKET_HEADER,
  TokenKey,
  TokenMediaType,
  VOUCHER_VALUES,
  VOUCHERS_PATH,
  type VoucherOffer,
} from '@tacet/shared/tokens';
import { z } from 'zod';
import type { CallRequest, Link } from '../link/index.ts';
import { type HeldAccount, subjectOf } from './account.ts';
import type { Order } from './stock.ts';
import type { KeySet, WalletStore } from './store.ts';

const MAX_SECRET_BYTES = 128;
/** The timeout is only for an issuer that never answers. A draw may wait out a retirement, and then has one cell in 16 ticks. */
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

type IssuerRequest = Pick<CallRequest, 'method' | 'path' | 'headers' | 'body'>;
type Tickets = Pick<WalletStore, 'ticketOf' | 'keepTicket'>;

interface IssuerAnswer {
  readonly headers: Fields;
  readonly content: Uint8Array;
}

const keyOf = ({ keys }: KeySet, value: number): TokenKey =>
  new TokenKey(Buffer.from(keys[VOUCHER_VALUES.indexOf(value)] ?? '', 'base64url'));

/** How an offer names its keys. */
export const idOf = (set: KeySet): string => Buffer.from(keyOf(set, 1).id).toString('base64url');

/** The gateway's issuer, as a wallet asks it. `urgent` lets a request that names the account use the lane's idle cells. */
export class IssuerClient {
  readonly #link: Link;
  readonly #gatewayKey: string;
  readonly #account: HeldAccount | undefined;
  readonly #tickets: Tickets;
  readonly #closed: AbortSignal;

  constructor(link: Link, gatewayKey: string, account: HeldAccount | undefined, tickets: Tickets, closed: AbortSignal) {
    this.#link = link;
    this.#gatewayKey = gatewayKey;
    this.#account = account;
    this.#tickets = tickets;
    this.#closed = closed;
  }

  async offers(urgent: boolean): Promise<VoucherOffer[]> {
    const { content } = await this.#draw({ method: 'GET', path: VOUCHERS_PATH }, urgent);
    return readAnswer(() => listing.parse(JSON.parse(decodeUtf8(content)))).offers;
  }

  /** Resolves to the order's vouchers. Only a draw shows the account. */
  async fill(set: KeySet, { seed, values, voucher }: Order, urgent = false): Promise<Uint8Array[]> {
    const challenge = periodChallenge(this.#gatewayKey, set, GATEWAY_ISSUER);
    const blinded = new Map<number, ReturnType<TokenKey['blind']>>();
    for (const value of new Set(values)) {
      blinded.set(value, keyOf(set, value).blindFrom(seed, challenge, values.filter((each) => each === value).length));
    }
    const pending = values.flatMap((value) => blinded.get(value)?.shift() ?? []);
    const batch: IssuerRequest = {
      method: 'POST',
      path: voucher ? CHANGE_PATH : `${VOUCHERS_PATH}/${idOf(set)}`,
      headers: [['content-type', TokenMediaType.batchRequest]],
      body: encodeBatchRequest(pending.map(({ request }) => request)),
    };
    const { content } = await (voucher
      ? this.#call({ ...batch, operation: 'ChangeVoucher', credential: voucher })
      : this.#draw(batch, urgent));
    const responses = readAnswer(() => decodeBatchResponse(content));
    return pending.map(({ finalize }, index) => finalize(responses[index] ?? new Uint8Array()));
  }

  /** Makes a request that shows the account. */
  async #draw(request: IssuerRequest, urgent: boolean): Promise<IssuerAnswer> {
    const account = (await this.#account?.current()) ?? '';
    const named = { ...request, operation: 'IssueTokens', urgent } as const;
    if (!isJwt(account)) {
      const credential = drawCredential(account);
      if (credential.length <= MAX_SECRET_BYTES) return this.#call({ ...named, credential });
      throw new TacetError('ACCOUNT_UNKNOWN', 'This is too long for an account secret. Check TACET_ACCOUNT.');
    }
    if (account.length > MAX_JWT_BYTES) {
      throw new TacetError(
        'ACCOUNT_JWT_INVALID',
        `The JWT is over ${MAX_JWT_BYTES} bytes. Ask for one with fewer claims.`,
      );
    }
    const showing = (ticket?: string): Promise<IssuerAnswer> =>
      this.#call({
        ...named,
        credential: drawCredential(account, ticket),
        headers: [['authorization', `Bearer ${account}`], ...(request.headers ?? [])],
      });
    const subject = subjectOf(account);
    const held = await this.#tickets.ticketOf(subject);
    // A gateway forgets a ticket with its subject, as after a long pause or a lost store.
    const answer = await showing(held).catch((error) =>
      held && hasCode(error, 'ACCOUNT_UNKNOWN') ? showing() : Promise.reject(error),
    );
    const ticket = field(answer.headers, TICKET_HEADER) ?? '';
    if (TICKET.test(ticket)) await this.#tickets.keepTicket(subject, ticket);
    return answer;
  }

  async #call(request: Omit<CallRequest, 'agent' | 'signal'>): Promise<IssuerAnswer> {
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
      if (reply.status === 200) return { headers: reply.headers, content };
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
