/** Push notifications for callers without an address: agents post to the gateway, and clients read by offset. */
export { type MailboxConfig, mailboxSchema, mailboxUrlOf } from './config.ts';
export { receiveEvents } from './inbound.ts';
export { type MailboxListener, startListener } from './listener.ts';
export { Mailboxes, type MailboxLimits } from './mailboxes.ts';
export { MailboxReaders } from './readers.ts';
export { mailboxInParams, postUrl, restoreWebhooks, withWebhook } from './webhooks.ts';
