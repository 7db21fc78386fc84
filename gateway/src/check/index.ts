import { readSecret } from '@tacet/runtime/files';
import { silentLogger } from '@tacet/runtime/log';
import { checkUrl } from '@tacet/runtime/net';
import { edgeSettingsOf, type GatewayConfig } from '../server/index.ts';
import { readIdentity } from '../state/identity.ts';
import { createVerifiers } from '../verifier/index.ts';

/** Reads the files that a configuration names, as starting would, without listening or touching the store. */
export async function checkGateway(config: GatewayConfig): Promise<void> {
  const { identityFile, auditUrl, auditSecretFile, agents, insecureHttp } = config;
  edgeSettingsOf(config);
  if (identityFile) readIdentity(identityFile);
  if (auditUrl) checkUrl(auditUrl, 'The audit URL', insecureHttp);
  if (auditSecretFile) readSecret(auditSecretFile, 'audit secret');
  // Verifiers load their roots and policies when they are made. These ones serve no call, so they need no state.
  const unused = (): Promise<never> => Promise.reject(new Error('A check serves no calls.'));
  const state = {
    store: { putIfAbsent: unused },
    records: { keep: unused },
    identity: { derive: () => new Uint8Array(32) },
  };
  await (await createVerifiers({ agents, ...state, logger: silentLogger })).close();
}
