import { TacetError } from '@tacet/shared/errors';

/** A record on its way to the webhook. */
export interface Delivery {
  readonly id: string;
  readonly expiry: number;
  /** The record, as JSON. */
  readonly body: string;
}

/** Holds deliveries durably, and retries each until the webhook takes it or it expires. */
export interface Outbox {
  add(delivery: Delivery): Promise<void>;
  close(): Promise<void>;
}

/** Resolves to whether the delivery is done with. */
export type Deliver = (delivery: Delivery) => Promise<boolean>;

export const MAX_BACKLOG = 1_000_000;
export const SENT_AT_ONCE = 16;

export function backlogFull(): TacetError {
  return new TacetError('AUDIT_BACKLOG_FULL', 'Too many records await the audit webhook. The operator must mend it.');
}
