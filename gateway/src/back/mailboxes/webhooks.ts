import {
  type Json,
  type JsonObject,
  MAILBOX_SCHEME,
  mailboxUrl,
  parseMailboxUrl,
  pushConfigInParams,
  pushConfigsInResult,
} from '@tacet/shared/a2a';
import { base64url } from '@tacet/shared/bytes';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';

/** The write secret of the mailbox that a request registers, if it registers a webhook. No other URL is let through. */
export function mailboxInParams(method: A2AMethod, params: JsonObject): Uint8Array | undefined {
  const config = pushConfigInParams(method, params);
  const secret = typeof config?.url === 'string' ? parseMailboxUrl(config.url) : undefined;
  if (config && !secret) {
    throw new TacetError(
      'WEBHOOK_REFUSED',
      `A webhook's url must be a ${MAILBOX_SCHEME} URL here, since any other would name the caller. Use a tacet client.`,
    );
  }
  return secret;
}

/** A copy of the params with another URL for their webhook. */
export function withWebhook(method: A2AMethod, params: JsonObject, url: string): JsonObject {
  const config = { ...pushConfigInParams(method, params), url };
  if (method === 'CreateTaskPushNotificationConfig') return config;
  return { ...params, configuration: { ...(params.configuration as JsonObject), taskPushNotificationConfig: config } };
}

/** Swaps mailboxes back in an answer. A webhook that the agent has from elsewhere is not this caller's to see. */
export function restoreWebhooks(method: A2AMethod, result: Json, hideOthers: boolean): void {
  for (const config of pushConfigsInResult(method, result)) {
    const secret = parsePostUrl(`${config.url}`).writeSecret;
    if (secret) config.url = mailboxUrl(secret);
    else if (hideOthers) Object.assign(config, { url: '', token: undefined, authentication: undefined });
  }
}

/** Where an agent posts to a mailbox. */
export function postUrl(base: string, postKey: string, writeSecret: Uint8Array): string {
  return `${base}/${postKey}/${base64url(writeSecret)}`;
}

/** Reads only the last two segments, so that a proxy's prefix or a changed --mailbox-url does not matter. */
export function parsePostUrl(url: string): { postKey: string; writeSecret: Uint8Array | undefined } {
  const [path = ''] = url.split('?', 1);
  const [postKey = '', secret = ''] = path.split('/').slice(-2);
  return { postKey, writeSecret: parseMailboxUrl(MAILBOX_SCHEME + secret) };
}
