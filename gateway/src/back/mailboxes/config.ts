import { checkUrl, isLoopback } from '@tacet/runtime/net';
import { port } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';

export const mailboxSchema = z.strictObject({
  host: z.string().min(1).default('127.0.0.1').describe('The address on which agents post push notifications.'),
  port: port.default(0).describe('Its port. By default a free one, which is kept for later starts.'),
  url: z.string().optional().describe('The URL at which agents reach that listener, if not its own address.'),
});

export type MailboxConfig = z.output<typeof mailboxSchema>;

/** The configured URL, if any. Refuses settings under which events would cross a network unencrypted. */
export function mailboxUrlOf({ host, url }: MailboxConfig, insecureHttp: boolean | undefined): URL | undefined {
  const given = url === undefined ? undefined : checkUrl(url, 'The mailbox URL', insecureHttp);
  if (!isLoopback(host) && !insecureHttp && given?.protocol !== 'https:') {
    throw new TacetError(
      'INSECURE_HTTP',
      `Mailboxes on ${host} need an https:// --mailbox-url of a proxy that ends TLS, or --insecure-http.`,
    );
  }
  return given;
}
