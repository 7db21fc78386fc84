/**
 * The back half: A2A in front of unmodified agents. It takes whole requests, and knows nothing of cells, keys or tokens.
 * A request is parsed strictly, checked as parsed, and written anew for the agent, so that the two cannot read it
 * differently. No byte of a reply leaves before the ids in it are bound to the caller's claim.
 *
 * `a2a/stages.ts` is a request's way through. A new dialect is one more `Adapter` (`agents/adapter.ts`).
 */
import { AGENT_NAME } from '@tacet/shared/call';
import { DEFAULT_BINDING } from '@tacet/shared/directory';
import { z } from 'zod';
import { assemble } from '../assemble.ts';
import type { Service } from '../service.ts';
import { createAgentService } from './a2a/service.ts';
import { agentSchemaWith } from './agents/config.ts';
import { openRecordBook, type RecordBookOptions } from './audit/book.ts';
import { recordProofs } from './audit/proofs.ts';
import { RecordLog, type RecordLogParts } from './audit/record-log.ts';
import { auditSettings, auditTargetOf } from './audit/settings.ts';
import { InUse } from './in-use.ts';
import { mailboxSchema } from './mailboxes/listener.ts';
import { createVerifiers, type VerifierParts } from './verifier/index.ts';
import { verifierSchema } from './verifier/settings.ts';

export const agentName = z
  .string()
  .regex(AGENT_NAME, { error: 'is not an agent name: use lower-case letters, digits and hyphens' });

export const hostedAgent = agentSchemaWith({
  ca2a: verifierSchema.optional().describe('Check delegated authority before each send.'),
});

export const backSchema = z.object({
  agents: z
    .record(agentName, hostedAgent)
    .default({})
    .describe('The agents behind this gateway, by name. It reaches only these and its endpoints.'),
  binding: z
    .string()
    .default(DEFAULT_BINDING)
    .describe('The protocolBinding under which cards list the private interface.'),
  mailbox: mailboxSchema.prefault({}).describe('The listener to which agents post push notifications.'),
  ...auditSettings,
});

export interface BackParts extends Omit<RecordBookOptions, 'config'>, Pick<VerifierParts, 'ring'> {
  readonly identity: RecordLogParts['identity'];
  readonly config: z.output<typeof backSchema> &
    RecordLogParts['config'] & { readonly insecureHttp?: boolean; readonly idleTimeout?: number };
  /** An agent's tacet address, for its card. */
  address(agent: string): string;
}

export const BACK_RELOADS = { agents: 'always', binding: 'always', auditSecretFile: 'always' } as const;

export interface Back extends Service {
  /** Applies `BACK_RELOADS` and reads their files again, or rejects and changes nothing. One at a time. */
  reload(config: BackParts['config']): Promise<void>;
  close(): Promise<void>;
}

export function startBack(parts: BackParts): Promise<Back> {
  return assemble(async (own, close) => {
    const { config, store, identity, ring, address, logger } = parts;
    const { agents, binding, mailbox, insecureHttp, idleTimeout } = config;
    const gatewayKey = identity.publicKey;
    const log = own(await RecordLog.open(parts));
    const records = own(await openRecordBook({ ...parts, log }));
    const verifying = { store, identity, ring, records, logger };
    const verifiers = own(new InUse(await createVerifiers({ agents, ...verifying })));
    const { guards } = verifiers.current;
    const { handlers, admitMailbox, reload } = own(
      await createAgentService({
        agents,
        store,
        logger,
        address,
        gatewayKey,
        binding,
        mailbox,
        guards,
        insecureHttp,
        idleTimeout,
      }),
    );
    return {
      handlers: {
        ...handlers,
        GetChannelOffer: verifiers.handler(({ offer }, call) => offer(call)),
        GetRecordProof: recordProofs(parts),
      },
      admitMailbox,
      async reload(next): Promise<void> {
        const audit = auditTargetOf(next);
        const fresh = await createVerifiers({ agents: next.agents, ...verifying });
        await reload({ agents: next.agents, binding: next.binding, guards: fresh.guards }).catch(async (error) => {
          await fresh.close();
          throw error;
        });
        verifiers.replace(fresh);
        records.setSecret(audit?.secret);
      },
      close,
    };
  });
}
