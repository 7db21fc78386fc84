import type { ClientOptions } from 'ws';
import { backoffMs, type Share } from '../limits.ts';
import { Faults } from './answer.ts';
import { connectOptions, credentials } from './connect.ts';
import { TrunkSocket, type WaitingCell } from './trunk-socket.ts';
import type { Upstream } from './upstream.ts';

/** A socket is replaced after one to two of these, so that a fleet's new nodes get their share. */
const RENEW_MS = 60_000;
const CELLS_PER_WRITE = 64;
const RETRY_MS = { first: 250, whenDown: 10_000, whenDeclined: 300_000 };

interface TrunkCounts {
  trunkCells: number;
  /** Open now. */
  trunkSockets: number;
}

/**
 * The WebSockets that carry one gateway's cells. They open, renew and reconnect by the clock alone,
 * so they tell the gateway nothing about clients.
 */
export class Trunk {
  readonly #plan: Upstream;
  readonly #usage: TrunkCounts;
  readonly #room: Share;
  readonly #options: ClientOptions;
  readonly #all = new Set<TrunkSocket>();
  /** The sockets that take new cells, next in turn first, each with the time of its renewal. */
  #active: { socket: TrunkSocket; renewAt: number }[] = [];
  #dialling: TrunkSocket | undefined;
  #failures = 0;
  #retryAt = 0;
  #closed = false;

  constructor(plan: Upstream, usage: TrunkCounts, room: Share) {
    this.#plan = plan;
    this.#usage = usage;
    this.#room = room;
    this.#options = { ...connectOptions(plan), headers: credentials(plan) };
    this.#dial();
  }

  /** Takes the cells, to send or to shed. Returns false if no socket is open, so that they can be posted. */
  send(batch: readonly WaitingCell[]): boolean {
    if (!this.#active.some((entry) => entry.socket.open)) return false;
    for (let at = 0; at < batch.length; at += CELLS_PER_WRITE) {
      const cells = batch.slice(at, at + CELLS_PER_WRITE);
      const socket = this.#nextSocket();
      if (socket) {
        this.#usage.trunkCells += cells.length;
        socket.send(cells);
      } else for (const { answer } of cells) answer.fail(Faults.overloaded);
    }
    return true;
  }

  tick(): void {
    const now = performance.now();
    for (const socket of this.#all) socket.check(now, this.#plan.timeoutMs);
    this.#dial();
  }

  close(): void {
    this.#closed = true;
    for (const socket of this.#all) socket.destroy();
  }

  /** The next in turn among those with the fewest cells waiting, so that a node that hangs is sent no more. */
  #nextSocket(): TrunkSocket | undefined {
    const loads = this.#active.map(({ socket }) => (socket.open && !socket.full ? socket.waiting : Infinity));
    const least = Math.min(...loads);
    const at = least === Infinity ? -1 : loads.indexOf(least);
    if (at < 0) return undefined;
    const socket = this.#active[at]?.socket as TrunkSocket;
    this.#active.push(...this.#active.splice(0, at + 1));
    return socket;
  }

  /** Opens one socket if one is missing or due. One at a time, so a gateway with no trunk sees a single attempt. */
  #dial(): void {
    const now = performance.now();
    if (this.#closed || this.#dialling || now < this.#retryAt) return;
    if (this.#active.filter(({ renewAt }) => renewAt > now).length >= this.#plan.trunkSockets) return;
    // Sockets that wait for their last replies count too, or a gateway could make the relay open any number.
    if (this.#all.size >= 4 * this.#plan.trunkSockets) return;
    let openedAt: number | undefined;
    const leave = (refusal?: number): void => {
      const wasWanted = this.#dialling === socket || this.#active.some((entry) => entry.socket === socket);
      if (this.#dialling === socket) this.#dialling = undefined;
      this.#withdraw(socket);
      if (wasWanted && (openedAt === undefined || performance.now() - openedAt < RETRY_MS.first))
        this.#backOff(refusal);
      this.#dial();
    };
    const socket: TrunkSocket = new TrunkSocket(this.#plan.url, this.#options, this.#room, {
      opened: () => {
        openedAt = performance.now();
        this.#usage.trunkSockets++;
        this.#dialling = undefined;
        this.#failures = 0;
        this.#adopt(socket, openedAt);
        this.#dial();
      },
      draining: () => {
        leave();
        socket.retire();
      },
      closed: (refusal) => {
        if (openedAt !== undefined) this.#usage.trunkSockets--;
        this.#all.delete(socket);
        leave(refusal);
      },
    });
    this.#all.add(socket);
    this.#dialling = socket;
  }

  #adopt(socket: TrunkSocket, now: number): void {
    this.#active.push({ socket, renewAt: now + RENEW_MS * (1 + Math.random()) });
    if (this.#active.length <= this.#plan.trunkSockets) return;
    const due = this.#active.reduce((a, b) => (a.renewAt <= b.renewAt ? a : b)).socket;
    this.#withdraw(due);
    due.retire();
  }

  #withdraw(socket: TrunkSocket): void {
    this.#active = this.#active.filter((entry) => entry.socket !== socket);
  }

  #backOff(refusal: number | undefined): void {
    const maxMs = refusal !== undefined && refusal < 500 ? RETRY_MS.whenDeclined : RETRY_MS.whenDown;
    this.#retryAt = performance.now() + backoffMs(this.#failures++, { firstMs: RETRY_MS.first, maxMs });
  }
}
