import {
  type Json,
  type JsonObject,
  MAILBOX_SCHEME,
  mailboxUrl,
  parseMailboxUrl,
  pushConfigInParams,
  pushConfigsInResult,
} from '@tacet/shared/a2a';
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

/** A copy of the params in which the webhook is the URL that the agent posts to. */
export function toAgentWebhook(method: A2AMethod, params: JsonObject, base: string, secret: Uint8Array): JsonObject {
  const config = { ...pushConfigInParams(method, params), url: `${base}/${Buffer.from(secret).toString('base64url')}` };
  if (method === 'CreateTaskPushNotificationConfig') return config;
  return { ...params, configuration: { ...(params.configuration as JsonObject), taskPushNotificationConfig: config } };
}

/** Swaps mailboxes back in an answer. A webhook that the agent has from elsewhere is not this caller's to see. */
export function restoreWebhooks(method: A2AMethod, result: Json, hideOthers: boolean): void {
  for (const config of pushConfigsInResult(method, result)) {
    const secret = writeSecretIn(`${config.url}`);
    if (secret) config.url = mailboxUrl(secret);
    else if (hideOthers) Object.assign(config, { url: '', token: undefined, authentication: undefined });
  }
}

/** Reads only the last segment, so that a proxy's prefix or a changed --mailbox-url does not matter. */
export function writeSecretIn(url: string): Uint8Array | undefined {
  const [path = ''] = url.split('?', 1);
  return parseMailboxUrl(MAILBOX_SCHEME + path.slice(path.lastIndexOf('/') + 1));
}
