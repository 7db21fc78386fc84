/**
 * A2A at the gateway. A request is parsed strictly, checked as parsed, and written anew for the agent, so that the two
 * cannot read it differently. No byte of a reply leaves before the ids in it are bound to the caller's claim.
 */
export * from '../agents/index.ts';
export * from '../cards/index.ts';
export { type MailboxConfig, mailboxSchema } from '../mailboxes/index.ts';
export type { Guard, GuardedSend, Verdict } from './guard.ts';
export { type AgentService, type AgentServiceOptions, createAgentService } from './service.ts';
