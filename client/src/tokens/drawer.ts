import { setTimeout as sleep } from 'node:timers/promises';
import type { Operation } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import { covers } from '@tacet/shared/tokens';
import type { Link } from '../link/link.ts';
import { spendingPeriod } from './period.ts';
import { nameOf, type Shelves } from './shelves.ts';
import type { Grant, Supplier } from './supplier.ts';

/** Batches in flight for one key, when many calls wait or much is wanted. */
const MAX_PARALLEL = 4;
/** Under `cover`, a top-up that nobody waits for leaves this many slots to calls after each batch. */
const PAUSE_TICKS = 10;

/** Moves tokens from the issuer to the shelves, with one round of batches at a time for each key. */
export class Drawer {
  readonly #link: Link;
  readonly #supplier: Supplier;
  readonly #shelves: Shelves;
  readonly #closed: AbortSignal;
  readonly #rounds = new Map<string, Promise<number>>();
  /** When tokens last arrived on an empty shelf, by its name. */
  readonly #restockedAt = new Map<string, number>();
  #grants: readonly Grant[] = [];
  /** The published keys when the grants were fetched. */
  #grantsFor = '';
  #asking: Promise<void> | undefined;

  constructor(link: Link, supplier: Supplier, shelves: Shelves, closed: AbortSignal) {
    this.#link = link;
    this.#supplier = supplier;
    this.#shelves = shelves;
    this.#closed = closed;
    closed.addEventListener('abort', () => supplier.abort(closed.reason), { once: true });
  }

  restockedAt(name: string): number | undefined {
    return this.#restockedAt.get(name);
  }

  /** Draws for calls that wait. Resolves to the number of tokens drawn. */
  async drawFor(agent: string, operation: Operation, waiting: () => number): Promise<number> {
    const fitting = (): Grant[] => this.#current().filter(({ label }) => covers(label, agent, operation));
    const drawable = (): Grant | undefined => fitting().find((grant) => this.#supplier.canDraw(grant));
    if (!drawable()) await this.#ask();
    const grant = drawable();
    if (grant) return this.#round(grant, waiting());

    const [spent] = fitting();
    if (spent) {
      const until = `${new Date(spent.label.end).toISOString().slice(0, 19).replace('T', ' ')} UTC`;
      const message = `No tokens left for scope ${spent.label.scope} until ${until}. Ask the operator to raise the quota.`;
      throw new TacetError('QUOTA_EXCEEDED', message);
    }
    if (!this.#hasPublishedGrant()) throw unlisted();
    const call = agent ? `${operation} on ${agent}` : operation;
    const message = `No scope of this account allows ${call} in this key period. Ask the operator for one that does.`;
    throw new TacetError('TOKEN_SCOPE', message);
  }

  /**
   * Draws what `order` asks for each scope's shelves, the current period's first.
   * `eager` is for a caller who waits: it asks for the quotas afresh and makes no pauses.
   */
  async topUp(order: (scope: string, held: number) => number, { eager = false, ahead = true } = {}): Promise<void> {
    if (eager || this.#grantsFor !== this.#publishedKeys()) await this.#ask();
    if (eager && !this.#hasPublishedGrant()) throw unlisted();
    // Settled before the first batch: were it counted again as it goes, each spend would be followed by a draw.
    const orders = await Promise.all(
      (ahead ? this.#grants.filter((grant) => this.#isPublished(grant)) : this.#current()).map(async (grant) => {
        const shelf = await this.#shelves.stock(grant.label);
        return { grant, wanted: order(grant.label.scope, await shelf.count()) };
      }),
    );
    for (const { grant, wanted } of orders) {
      let missing = wanted;
      while (missing > 0 && this.#supplier.canDraw(grant) && Date.now() < grant.label.end && this.#isPublished(grant)) {
        const drawn = await this.#round(grant, missing);
        if (drawn === 0) break;
        missing -= drawn;
        if (!eager && this.#link.profile === 'cover') {
          const tickMs = this.#link.directory.periods[0]?.cell.tickMs ?? 0;
          await sleep(PAUSE_TICKS * tickMs, undefined, { signal: this.#closed, ref: false });
        }
      }
    }
  }

  /** Resolves when no batch is in flight. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#rounds.values());
  }

  #round(grant: Grant, wanted: number): Promise<number> {
    const round =
      this.#rounds.get(grant.name) ?? this.#draw(grant, wanted).finally(() => this.#rounds.delete(grant.name));
    this.#rounds.set(grant.name, round);
    return round;
  }

  async #draw(grant: Grant, wanted: number): Promise<number> {
    const shelf = await this.#shelves.stock(grant.label);
    const wasEmpty = (await shelf.count()) === 0;
    this.#closed.throwIfAborted();
    const parallel = this.#link.profile === 'cover' ? 1 : Math.min(MAX_PARALLEL, Math.ceil(wanted / grant.batch));
    let drawn = 0;
    const batches = await Promise.allSettled(
      Array.from({ length: Math.max(1, parallel) }, async () => {
        const tokens = await this.#supplier.draw(grant);
        if (wasEmpty) this.#restockedAt.set(grant.name, Date.now());
        await shelf.put(tokens);
        drawn += tokens.length;
      }),
    );
    const failed = batches.find((batch) => batch.status === 'rejected');
    if (!failed || drawn > 0) return drawn;
    // The account's scopes may have changed.
    this.#grants = [];
    this.#grantsFor = '';
    throw failed.reason;
  }

  #ask(): Promise<void> {
    this.#closed.throwIfAborted();
    const published = this.#publishedKeys();
    this.#asking ??= this.#supplier
      .grants()
      .then(async (grants) => {
        // A shelf's label says what its tokens may be spent on, and the operator may have changed that.
        await Promise.all(grants.map(({ label }) => this.#shelves.stock(label)));
        this.#grants = grants;
        this.#grantsFor = published;
        for (const name of this.#restockedAt.keys()) {
          if (!grants.some((grant) => grant.name === name)) this.#restockedAt.delete(name);
        }
      })
      .finally(() => {
        this.#asking = undefined;
      });
    return this.#asking;
  }

  #current(): Grant[] {
    const period = spendingPeriod(this.#link.directory);
    return this.#grants.filter((grant) => grant.label.start === period?.start && this.#isPublished(grant));
  }

  #hasPublishedGrant(): boolean {
    const current = spendingPeriod(this.#link.directory);
    return !!current && this.#grants.some((grant) => this.#isPublished(grant));
  }

  #isPublished({ name, label: { tokenKey } }: Grant): boolean {
    return this.#link.directory.periods.some(
      (period) => period.tokenKeys.includes(tokenKey) && nameOf({ ...period, tokenKey }) === name,
    );
  }

  #publishedKeys(): string {
    return this.#link.directory.periods.flatMap((period) => period.tokenKeys).join();
  }
}

function unlisted(): TacetError {
  return new TacetError(
    'TOKEN_KEY_UNLISTED',
    "The issuer offers no key that the gateway's signed directory lists for now, and any other could mark this account. " +
      "Check this machine's clock, then tell the operator.",
  );
}
