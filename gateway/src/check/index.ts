import { silentLogger } from '@tacet/runtime/log';
import { Agent } from '../agents/agent.ts';
import { auditTargetOf } from '../audit/settings.ts';
import { openCardSource } from '../cards/source.ts';
import { mailboxUrlOf } from '../mailboxes/index.ts';
import { edgeSettingsOf, type GatewayConfig } from '../server/index.ts';
import { readIdentity } from '../state/identity.ts';
import { parseRedisUrl } from '../store/redis-url.ts';
import { createVerifiers } from '../verifier/index.ts';

/** Reads the files that a configuration names, as starting would, without listening or touching the store. */
export async function checkGateway(config: GatewayConfig): Promise<void> {
  const { identityFile, redis, mailbox, agents, insecureHttp } = config;
  edgeSettingsOf(config);
  if (identityFile) readIdentity(identityFile);
  if (redis) parseRedisUrl(redis);
  mailboxUrlOf(mailbox, insecureHttp);
  auditTargetOf(config);
  for (const [name, settings] of Object.entries(agents)) {
    const agent = new Agent(name, settings, { logger: silentLogger, insecureHttp });
    await openCardSource(agent).finally(() => agent.close());
  }
  // Verifiers load their roots and policies when they are made. These ones serve no call, so they need no state.
  const unused = (): Promise<never> => Promise.reject(new Error('A check serves no calls.'));
  const state = {
    store: { putIfAbsent: unused },
    records: { keep: unused },
    identity: { publicKey: '', derive: () => new Uint8Array(32) },
    ring: { secrets: () => [], onChange: () => () => {} },
  };
  await (await createVerifiers({ agents, ...state, logger: silentLogger })).close();
}
