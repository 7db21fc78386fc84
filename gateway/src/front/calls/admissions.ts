import { RateLimiter } from '@tacet/runtime/limits';
import { concat, encodeVarint } from '@tacet/shared/bytes';
import type { Opening, Operation } from '@tacet/shared/call';
import { hasCode, TacetError } from '@tacet/shared/errors';
import type { LiveCall } from './live-call.ts';
import { CLOCK_WINDOW_MS, callName, isTimely, type Marker, type Markers, markerExpiry } from './markers.ts';
import type { CallTable } from './table.ts';

/**
 * First frames being decided: for all paying calls together, and for each operation that takes no token.
 * New calls cost the most, so this keeps turns of the event loop short under overload.
 */
const MAX_DECIDING = { paid: 128, free: 32 };
/** Anyone can be refused, so this is all that bounds what refusals put in the store. */
const REFUSALS_PER_SECOND = 100;
/** A refusal is recorded for at least this long. One that must be kept longer counts as that many times more. */
const REFUSAL_LIFE_MS = 16 * 60_000;

/** Causes that go away by themselves, so that the call does better to wait. */
const PASSING = ['OVERLOADED', 'GATEWAY_STOPPING', 'STORE_UNAVAILABLE', 'INTERNAL', 'TOKEN_ISSUER_BUSY'] as const;
/** Causes that lie in the opening, which never changes. These refusals hold even when they cannot be recorded. */
const PERMANENT = [
  'TOO_LARGE',
  'TOKEN_MISSING',
  'TOKEN_INVALID',
  'TOKEN_SPENT',
  'TOKEN_NOT_NEEDED',
  'ACCOUNT_MISSING',
  'ACCOUNT_UNKNOWN',
  'REPLAYED',
] as const;

/**
 * What became of a first frame: this node has the call, another has (or had) it, or it is `refused` and will never
 * run. A `deferred` call is not taken on now, but another copy of its first frame may yet be.
 */
export type Decision = { readonly call: LiveCall } | Marker | { readonly deferred: TacetError };

/** Given for a standard OHTTP request. */
export interface BareTerms {
  /** For one that has no date: how long a replay of it can be opened. */
  readonly undatedUntil: number | undefined;
}

/** The one way in for a call: its clock and credential are checked, it is marked, and only then is it buffered. */
export class Admissions {
  /** While set, new calls are deferred, and so find another node or the restarted one. */
  draining = false;
  readonly #table: CallTable;
  readonly #markers: Markers;
  readonly #pending = new Map<string, Promise<Decision>>();
  readonly #deciding = new Map<Operation | 'paid', number>();
  readonly #refusals = new RateLimiter(() => Date.now());

  constructor(table: CallTable, markers: Markers) {
    this.#table = table;
    this.#markers = markers;
  }

  /** Whether a first frame may be about to get in. */
  get busy(): boolean {
    return [...this.#deciding.values()].some((count) => count > 0);
  }

  /** The decision on this call, if one is under way. */
  pending(name: string): Promise<Decision> | undefined {
    return this.#pending.get(name);
  }

  /** Never rejects. The caller has checked that the call is neither in the table nor pending. */
  decide(callId: Uint8Array, opening: Opening, bare?: BareTerms): Promise<Decision> {
    const name = callName(callId);
    const markUntil = bare?.undatedUntil ?? markerExpiry(opening.minute);
    const decision = this.#admit(name, callId, opening, markUntil, bare)
      .catch((error: unknown) => {
        const cause = this.#table.explain(error);
        this.#table.telemetry.opened(opening.operation, cause.code);
        return this.#refuse(name, cause, markUntil, bare);
      })
      .finally(() => this.#pending.delete(name));
    this.#pending.set(name, decision);
    return decision;
  }

  async #admit(
    name: string,
    callId: Uint8Array,
    opening: Opening,
    markUntil: number,
    bare: BareTerms | undefined,
  ): Promise<Decision> {
    const rule = this.#table.rules[opening.operation];
    const openedAt = Date.now();
    if (bare?.undatedUntil === undefined && !isTimely(opening.minute, openedAt)) throw clockSkew();
    if (opening.length > rule.maxBytes) {
      throw new TacetError('TOO_LARGE', `The request is over the limit of ${rule.maxBytes} bytes.`);
    }
    if (this.draining) throw new TacetError('GATEWAY_STOPPING', 'The gateway is stopping.');
    const queue = rule.free ? opening.operation : 'paid';
    const deciding = this.#deciding.get(queue) ?? 0;
    if (deciding >= MAX_DECIDING[rule.free ? 'free' : 'paid'] || !this.#table.hasRoomFor(opening)) {
      throw new TacetError('OVERLOADED', 'The gateway has no room for another call now.');
    }
    this.#deciding.set(queue, deciding + 1);
    try {
      // With the minute, or a token could be spent again on the same id once its marker has expired.
      await rule.admit(opening, concat([callId, encodeVarint(opening.minute)]));
      const earlier = await this.#markers.take(name, markUntil);
      if (earlier) return earlier;
      const call = this.#table.add(name, opening, openedAt, markUntil);
      return call ? { call } : { holder: this.#markers.node };
    } finally {
      this.#deciding.set(queue, (this.#deciding.get(queue) ?? 1) - 1);
    }
  }

  /**
   * A relay can send any first frame again, to any node, for as long as its minute is accepted. So "did not run" is
   * said only once the marker keeps every later copy out, and shows that no earlier copy got in.
   */
  async #refuse(name: string, cause: TacetError, markUntil: number, bare: BareTerms | undefined): Promise<Decision> {
    const now = Date.now();
    // Also for a minute that is long past, since it may be this node's clock that is wrong.
    const until = Math.max(markUntil, now + REFUSAL_LIFE_MS);
    const cost = (until - now) / REFUSAL_LIFE_MS;
    // A standard client cannot wait under the same id, so it is better served by a firm refusal.
    const records =
      (bare !== undefined || !hasCode(cause, ...PASSING)) && this.#refusals.admit(REFUSALS_PER_SECOND, '', cost);
    try {
      const earlier = await (records ? this.#markers.refuse(name, cause, until) : this.#markers.read(name));
      if (earlier) return earlier;
    } catch (fault) {
      return { deferred: cause.code === 'CLOCK_SKEW' ? cause : this.#table.explain(fault) };
    }
    const tooOld = cause.code === 'CLOCK_SKEW' && markUntil < now + REFUSAL_LIFE_MS / 2;
    return records || tooOld || hasCode(cause, ...PERMANENT) ? { refused: cause } : { deferred: cause };
  }
}

function clockSkew(): TacetError {
  const minutes = CLOCK_WINDOW_MS / 60_000;
  return new TacetError(
    'CLOCK_SKEW',
    `This machine's clock is over ${minutes} minutes from the gateway's, which says ${new Date().toISOString()}. Set it right.`,
  );
}
