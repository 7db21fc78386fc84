import { allowanceMs, defaultHoldMs, LINK_RATE, LinkSchedule } from '@tacet/gateway/hub-timing';
import { NO_BYTES } from '@tacet/shared/call';
import { type CellShape, DEFAULT_CELL } from '@tacet/shared/directory';
import { DEFAULT_HUB_CELL } from '@tacet/shared/hub';
import { fetchAheadMs, replyDelay } from '@tacet/shared/pacing';
import { seededRandom } from '../random.ts';
import type { World } from './world.ts';

/** The round trip between the hub and the gateway. */
export const HUB_RTT_MS = 20;

/** A hub's cell for this gateway's: larger by as much as the default hub cell is larger than the default cell. */
export function hubCellFor(gateway: CellShape): CellShape {
  const wrapped = (way: 'up' | 'down'): number => gateway[way] + DEFAULT_HUB_CELL[way] - DEFAULT_CELL[way];
  return { up: wrapped('up'), down: wrapped('down'), tickMs: gateway.tickMs };
}

type OnReplyFrame = (frame: Uint8Array) => void;

/**
 * A hub with default settings, fitted to one gateway's cells, on the production link's schedule and reply delay. The
 * client already holds the gateway's directory, whose refreshes take spare cells and so change nothing here.
 */
export class SimulatedHub {
  /** What crosses the client's link. */
  readonly cell: CellShape;
  readonly #world: World;
  readonly #holdMs: number;
  readonly #allowanceMs: number;
  readonly #link: LinkSchedule;

  constructor(world: World, gateway: CellShape, epochMs: number) {
    this.cell = hubCellFor(gateway);
    this.#world = world;
    this.#holdMs = defaultHoldMs(gateway.tickMs);
    this.#allowanceMs = allowanceMs({ cell: this.cell, holdMs: this.#holdMs }, gateway);
    const settings = { rate: LINK_RATE.least, maxRate: LINK_RATE.most, epochMs };
    this.#link = new LinkSchedule(settings, seededRandom(world.random()), world.clock.now());
  }

  /** Answers one cell at the end of its hold. `toGateway` is given for a real one, and is called in its slot. */
  serve(toGateway: ((reply: OnReplyFrame) => void) | undefined, answer: OnReplyFrame): void {
    const { clock, random } = this.#world;
    const { tickMs } = this.cell;
    const now = clock.now();
    const releaseAt = now + replyDelay(tickMs, random, this.#holdMs);
    let ready = NO_BYTES;
    clock.at(releaseAt, () => answer(ready));
    if (!toGateway) return;
    const link = this.#link;
    link.count(now);
    while (link.at < now) link.advance(link.at, tickMs);
    if (link.at > now + this.#allowanceMs) return;
    clock.at(link.at + HUB_RTT_MS / 2, () =>
      toGateway((frame) => {
        if (clock.now() + HUB_RTT_MS / 2 <= releaseAt - fetchAheadMs(tickMs, this.#holdMs)) ready = frame;
      }),
    );
    link.advance(link.at, tickMs);
  }
}
