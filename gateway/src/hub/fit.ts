import type { CellShape } from '@tacet/shared/directory';
import { roomIn } from '@tacet/shared/hub';
import { fetchAheadMs } from '@tacet/shared/pacing';

/** What a hub gives each cell that it passes on. */
export interface HubShape {
  readonly cell: CellShape & { readonly kemId?: number | undefined };
  /** The least time for which the hub holds a reply. */
  readonly holdMs: number;
}

/** Replies leave on steps of 4 ms, at the hub and at the gateway. */
const ROUNDING_MS = 4;

/** What the hub's hold leaves once the gateway has had its own. Half is for the queue, and half for the round trip. */
export function allowanceMs({ cell, holdMs }: HubShape, gateway: CellShape): number {
  return (holdMs - fetchAheadMs(cell.tickMs, holdMs) - ROUNDING_MS - gateway.tickMs / 2) / 2;
}

/** Why a gateway with these cells cannot be served, if so. `rate` is the least of its link, and `tripMs` is measured. */
export function misfit(hub: HubShape, gateway: CellShape, rate: number, tripMs = 0): string | undefined {
  const room = roomIn(hub.cell);
  if (gateway.up > room.up || gateway.down > room.down) {
    return (
      `Its cells of ${gateway.up} bytes up and ${gateway.down} down do not fit the hub's, which hold ${room.up} and ` +
      `${room.down}. The hub needs a larger --cell-up or --cell-down, or the gateway smaller ones.`
    );
  }
  const longestGapMs = (1.5 * hub.cell.tickMs) / rate;
  const shortMs = Math.max(longestGapMs, tripMs) - allowanceMs(hub, gateway);
  if (shortMs <= 0) return undefined;
  // An eighth of any further hold goes to fetching ahead.
  return (
    `Its answers would come too late: it holds a reply for up to ${Math.ceil(gateway.tickMs / 2)} ms, a cell waits up to ` +
    `${Math.ceil(longestGapMs)} ms for its slot${tripMs ? `, and the round trip takes ${Math.ceil(tripMs)} ms` : ''}. ` +
    `The hub needs a --hold of at least ${Math.ceil(hub.holdMs + (2 * shortMs * 8) / 7) + 1} ms, or the gateway a shorter --tick.`
  );
}
