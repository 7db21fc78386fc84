import { port } from '@tacet/runtime/settings';
import { z } from 'zod';

export const mailboxSchema = z.strictObject({
  host: z.string().min(1).default('127.0.0.1').describe('The address on which agents post push notifications.'),
  port: port.default(0).describe('Its port. By default a free one, which is kept for later starts.'),
  url: z.string().optional().describe('The URL at which agents reach that listener, if not its own address.'),
});

export type MailboxConfig = z.output<typeof mailboxSchema>;
