import { GROUP_LIMITS } from '@tacet/shared/endpoint';
import type { ClientGroup } from '@tacet/shared/mls';

/** Well within the endpoint's own limits, so that a request seldom finds its group gone. */
const IDLE_MS = GROUP_LIMITS.idleMs / 3;
const AGE_MS = GROUP_LIMITS.ageMs / 2;
const MAX_GROUPS = 1024;

export interface Membership {
  readonly group: ClientGroup;
  /** What the gateway asks of this group's calls that take no token. */
  readonly pass: Uint8Array;
}

interface HeldGroup {
  readonly membership: Promise<Membership>;
  readonly since: number;
  readonly idle: NodeJS.Timeout;
  group?: ClientGroup;
}

/** The group of each recent conversation with one endpoint, in memory alone. A conversation that has lost its own makes another. */
export class Conversations {
  /** By claim, least recently used first. */
  readonly #held = new Map<string, HeldGroup>();

  /** Use the group in a `then` added at once, which runs before anything can erase it. */
  enter(claim: string, join: () => Promise<Membership>): Promise<Membership> {
    if (Date.now() - (this.#held.get(claim)?.since ?? 0) > AGE_MS) this.#drop(claim);
    const held = this.#held.get(claim) ?? this.#start(claim, join());
    this.#held.delete(claim);
    this.#held.set(claim, held);
    held.idle.refresh();
    if (this.#held.size > MAX_GROUPS) this.#drop(this.#held.keys().next().value as string);
    return held.membership;
  }

  /** Does nothing if another call has already replaced that group. */
  leave(claim: string, group: ClientGroup): void {
    if (this.#held.get(claim)?.group === group) this.#drop(claim);
  }

  close(): void {
    for (const claim of this.#held.keys()) this.#drop(claim);
  }

  #start(claim: string, membership: Promise<Membership>): HeldGroup {
    const held: HeldGroup = {
      membership,
      since: Date.now(),
      idle: setTimeout(() => this.#drop(claim), IDLE_MS).unref(),
    };
    membership.then(
      ({ group }) => {
        held.group = group;
      },
      () => this.#held.get(claim) === held && this.#drop(claim),
    );
    return held;
  }

  #drop(claim: string): void {
    const held = this.#held.get(claim);
    this.#held.delete(claim);
    clearTimeout(held?.idle);
    held?.membership.then(
      ({ group }) => group.erase(),
      () => {},
    );
  }
}
