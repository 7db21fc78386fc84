import { randomUUID } from 'node:crypto';
import { SendMessageRequest } from '@a2a-js/sdk';

/** A user's message of one text, as the official SDK's client takes it. */
export function saying(text: string, contextId?: string): SendMessageRequest {
  return SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), contextId, role: 'ROLE_USER', parts: [{ text }] },
  });
}
