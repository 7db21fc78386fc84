import type { KeyObject } from 'node:crypto';
import { blindSign } from '@tacet/shared/tokens';

export interface SigningTask {
  /** Sent with each task, so that no worker keeps a key that has been retired. */
  readonly privateKey: KeyObject;
  readonly messages: readonly Uint8Array[];
}

export default function sign({ privateKey, messages }: SigningTask): Uint8Array[] {
  return messages.map((message) => blindSign(privateKey, message));
}
