/** What a lane's cells are sealed under, and what they hold. */
import type { CellShape } from '@tacet/shared/directory';
import type { TacetError } from '@tacet/shared/errors';
import type { ClientKey } from '@tacet/shared/ohttp';

/** The keys of whoever opens a lane's cells. This is all that a lane knows of its far end. */
export interface LaneKeys {
  at(now: number): { key: ClientKey; cell: CellShape & { readonly kemId: number } };
  /** False while only cover may be sent under these keys. */
  mayCall(now: number): boolean;
  /** True while cells are kept for draws, just after a retirement. */
  isRedrawing(now: number): boolean;
  /** Sends nothing more until `resume`. */
  pause(): void;
  /** Resolves once the keys are fresh enough to call under, or one try to make them so has failed. */
  resume(): Promise<void>;
  /** Hears how each exchange ended, whether it held a call or cover. */
  report(key: ClientKey, fault: TacetError | undefined): void;
}

/** What one cell holds, and who hears of its reply. */
export interface CellContent {
  readonly bytes: Uint8Array;
  /** Takes what the reply cell held. It throws only for what the lane's far end did wrong. */
  deliver(reply: Uint8Array): void;
  /** Called last, with the exchange's fault if it had one. */
  end(fault: TacetError | undefined): void;
}
