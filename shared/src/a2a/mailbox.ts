import { createHash, randomBytes } from 'node:crypto';
import { base64url } from '../bytes/index.ts';

/**
 * One line of a mailbox's read stream. A gap stands where the mailbox refused one or more events, or, with
 * `outage`, where the gateway took no posts for a while, so that some may be missing.
 */
export type MailboxEntry =
  { offset: number; contentType: string; body: string } | { offset: number; gap: true; outage?: true };

export const MAILBOX_SECRET_BYTES = 32;
export const MAILBOX_SCHEME = 'tacet-mailbox:';

/** A new mailbox's read secret, from which all else about it follows. */
export function newMailbox(): Uint8Array {
  return randomBytes(MAILBOX_SECRET_BYTES);
}

/** What the agent is given. It cannot read the mailbox with it. */
export function writeSecretOf(readSecret: Uint8Array): Uint8Array {
  return createHash('sha256').update('tacet mailbox write').update(readSecret).digest();
}

/** What the gateway stores, in base64url. It can neither read nor write. */
export function mailboxIdOf(writeSecret: Uint8Array): string {
  return createHash('sha256').update('tacet mailbox id').update(writeSecret).digest('base64url');
}

/** Seals the mailbox's events. Only the agent and the reader can derive it, since the gateway keeps neither secret. */
export function mailboxKeyOf(writeSecret: Uint8Array): Uint8Array {
  return createHash('sha256').update('tacet mailbox key').update(writeSecret).digest();
}

/** What stands for a webhook between client and gateway. */
export function mailboxUrl(writeSecret: Uint8Array): string {
  return MAILBOX_SCHEME + base64url(writeSecret);
}

/** The write secret in such a URL, or nothing for any other text. */
export function parseMailboxUrl(url: string): Uint8Array | undefined {
  const secret = Buffer.from(url.slice(MAILBOX_SCHEME.length), 'base64url');
  return secret.length === MAILBOX_SECRET_BYTES && mailboxUrl(secret) === url ? secret : undefined;
}
