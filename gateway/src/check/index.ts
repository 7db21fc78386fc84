import { randomBytes } from 'node:crypto';
import { checkDataFolder, type Finding, finding, isPlaceholder } from '@tacet/runtime/checks';
import { defaultDataDir } from '@tacet/runtime/files';
import { silentLogger } from '@tacet/runtime/log';
import { connectOption, loadTls, readBody } from '@tacet/runtime/net';
import { verifyDirectory } from '@tacet/shared/directory';
import { messageOf } from '@tacet/shared/errors';
import { Limits, MediaType, mediaTypeOf } from '@tacet/shared/http';
import { Client } from 'undici';
import { Agent } from '../back/agents/agent.ts';
import { auditTargetOf } from '../back/audit/settings.ts';
import { openCardSource } from '../back/cards/signatures.ts';
import type { BackParts } from '../back/index.ts';
import { mailboxUrlOf } from '../back/mailboxes/listener.ts';
import { createVerifiers, type GuardSettings, type Verifiers } from '../back/verifier/index.ts';
import { backConfigOf, type EndpointConfig } from '../endpoint/settings.ts';
import { checkNames, linksOf } from '../forwarder/index.ts';
import { readLinkSecret } from '../forwarder/settings.ts';
import { edgeSettingsOf } from '../front/settings.ts';
import { fetchProviderKeys } from '../front/tokens/oidc.ts';
import type { GatewayConfig } from '../server/index.ts';
import { findIdentity } from '../state/identity.ts';
import { checkState } from '../state/index.ts';
import { parseRedisUrl } from '../store/redis-url.ts';

/**
 * Puts a configuration through the steps of a start, short of listening and of taking over the store, since a gateway
 * may be running on it. A fault in the settings or their files is thrown, and one of a peer is a finding.
 */
export async function checkGateway(config: GatewayConfig): Promise<Finding[]> {
  checkNames(config);
  edgeSettingsOf(config);
  const links = linksOf(config);
  const { key, findings } = await checkBack(config);
  const endpoints = links.map((link) =>
    finding(`endpoint ${link.name}`, async () => `Its key is ${await link.key().finally(() => link.close())}.`),
  );
  const peers = [checkRelayUrl(config.relayUrl, key), ...findings, ...endpoints];
  const issuer = config.oidc?.issuer;
  if (issuer) {
    peers.push(
      finding('oidc', async () => {
        if (isPlaceholder(issuer)) return { result: 'skipped', detail: `${issuer} is a name for examples.` };
        return fetchProviderKeys(issuer, config.insecureHttp).then(() => 'The provider serves its keys.');
      }),
    );
  }
  if (config.redis)
    peers.push(finding('store', () => checkState(config).then(() => 'Redis answers, and is fit to hold the store.')));
  return [...strayAgents(config), ...(await Promise.all(peers))];
}

/** Checks an endpoint's configuration as `checkGateway` does a gateway's. */
export async function checkEndpoint(config: EndpointConfig): Promise<Finding[]> {
  loadTls(config);
  readLinkSecret(config.gatewaySecretFile);
  return Promise.all((await checkBack(backConfigOf(config))).findings);
}

/** The folder, and all that the back half loads. `key` is the identity's, if there is one yet. */
async function checkBack(
  config: BackParts['config'] & Parameters<typeof checkState>[0],
): Promise<{ key: string | undefined; findings: Promise<Finding>[] }> {
  const { data = defaultDataDir(), redis, mailbox, agents, insecureHttp } = config;
  const identity = findIdentity(config);
  if (!redis || !identity) checkDataFolder(data);
  if (redis) parseRedisUrl(redis);
  else await checkState(config);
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
    ring: {
      secrets: () => [{ start: 0, end: Infinity, generation: 0, secret: randomBytes(32) }],
      onChange: () => () => {},
    },
  };
  const verifiers = await createVerifiers({ agents, ...state, logger: silentLogger });
  const guarded = Object.entries(agents).filter(([, { ca2a }]) => ca2a && ca2a.mode !== 'off');
  const offers = guarded.map(([name, { ca2a }]) => finding(`ca2a ${name}`, () => tryOffer(verifiers, name, ca2a)));
  const done = Promise.all(offers).finally(() => verifiers.close());
  return { key: identity?.publicKey, findings: offers.map((offer) => done.then(() => offer)) };
}

/** An offer shows that the attestation device works, or that the agent's middleware answers. */
async function tryOffer(verifiers: Verifiers, agent: string, ca2a: GuardSettings | undefined): Promise<string> {
  const { require, sevSnp, tdx, tpm } = ca2a?.callerAttestation ?? {};
  if (ca2a?.allow?.length === 0) throw new Error('Its allow list is empty, so every delegated send is refused.');
  if (require === 'hardware' && !(sevSnp ?? tdx ?? tpm)) {
    throw new Error('It requires hardware of callers and accepts no platform. Add sevSnp, tdx or tpm.');
  }
  await verifiers.sources
    .get(agent)
    ?.offer('check')
    .catch((error) => Promise.reject(error.cause ?? error));
  return 'It makes offers.';
}

/** A gateway starts with a scope that names no agent of its own, whose tokens then reach nothing by that name. */
function strayAgents({ scopes, ...config }: GatewayConfig): Finding[] {
  const agents = { ...config.agents, ...config.endpoints };
  return Object.entries(scopes).flatMap(([name, scope]): Finding[] => {
    const unknown = scope.agents?.filter((agent) => !Object.hasOwn(agents, agent)) ?? [];
    const detail = `It names ${unknown.join(', ')}, but the agents are ${Object.keys(agents).join(', ')}.`;
    return unknown.length > 0 ? [{ check: `scope ${name}`, result: 'failed', detail }] : [];
  });
}

const TIMEOUT_MS = 10_000;

/**
 * Asks the relay for the directory, as a client would. A relay that answers wrongly fails the check. One that does
 * not answer cannot be judged: it may start later, or be out of this machine's reach.
 */
export function checkRelayUrl(relayUrl: string, gatewayKey: string | undefined): Promise<Finding> {
  const url = new URL(relayUrl);
  const client = new Client(url.origin, { connect: connectOption(url, { timeout: TIMEOUT_MS }) });
  const ask = async (request: object): Promise<{ status: number; type: string; text: string }> => {
    const [path, signal] = [url.pathname + url.search, AbortSignal.timeout(TIMEOUT_MS)];
    const { statusCode, headers, body } = await client.request({ path, signal, method: 'GET', ...request });
    const text = new TextDecoder().decode(await readBody(body, Limits.directoryBytes));
    return { status: statusCode, type: mediaTypeOf(headers['content-type']), text };
  };

  async function judge(): Promise<string> {
    const got = await ask({ headers: { accept: MediaType.directory } });
    if (got.status === 200 && got.type === MediaType.directory) {
      try {
        if (gatewayKey) verifyDirectory(got.text, gatewayKey);
      } catch {
        throw new Error(`${url} leads to a gateway with another identity key.`);
      }
      return `${url} serves ${gatewayKey ? "this gateway's" : 'a'} directory.`;
    }
    if (got.status >= 502 && got.status <= 504) return `${url} is a relay's path. It reaches no gateway yet.`;
    if (got.status === 401) throw new Error(`${url} answers 401. The relay must show the secret in relaySecretFile.`);
    // A relay may take only POST. An empty request is refused for its size, and a wrong path for being that.
    const { status, type } = await ask({ method: 'POST', headers: { 'content-type': MediaType.request }, body: '' });
    if ([400, 411, 422, 429, 502, 503, 504].includes(status)) return `${url} takes requests, and serves no directory.`;
    throw new Error(
      `${url} answers ${status}${type && ` with ${type}`}, so no relay forwards from there. Check its path.`,
    );
  }

  return finding('relay', async () => {
    if (isPlaceholder(relayUrl)) return { result: 'skipped', detail: `${url.hostname} is a name for examples.` };
    return judge().catch((error) => {
      if (!error.code || /^(ENOTFOUND|ERR_SSL_|HPE_|CERT_HAS_EXPIRED|ERR_TLS_CERT_ALTNAME)/.test(error.code))
        throw error;
      return { result: 'skipped', detail: `${url} cannot be tried from here: ${messageOf(error) || error.code}.` };
    });
  }).finally(() => client.destroy());
}
