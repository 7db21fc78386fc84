import { existsSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { readChain, verifyChain } from '@tacet/ca2a/credentials';
import { checkDataFolder, checkListeners, type Finding, finding, isPlaceholder } from '@tacet/runtime/checks';
import { loadTls } from '@tacet/runtime/net';
import { parseSettings } from '@tacet/runtime/settings';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { type SidecarOptions, type SidecarSettings, servedAgents, sidecarSchema } from '../serving/index.ts';
import { JsonSession } from '../session/index.ts';
import { type AgentSettings, firstAddress } from '../settings.ts';

/**
 * Opens a sidecar's session as a start would, and tries each agent. It works in a folder of its own and spends no
 * token, so it is safe beside a sidecar that is running. A fault in the settings is thrown.
 */
export async function checkSidecar(options: SidecarOptions): Promise<Finding[]> {
  const settings = parseSettings(sidecarSchema, options);
  const agents = [...servedAgents(settings)];
  loadTls(settings);
  const ports = settings.socket === undefined ? await checkListeners({ port: settings }) : [];
  checkDataFolder(settings.data);
  if (settings.socket !== undefined && !existsSync(dirname(settings.socket))) {
    throw new TacetError('CONFIG_ERROR', `There is no folder for the socket ${settings.socket}.`);
  }

  const data = await mkdtemp(join(tmpdir(), 'tacet-check-'));
  let session: JsonSession | undefined;
  try {
    const entries = agents.map(([, agent]) => agent);
    session = await JsonSession.open(entries, { ...settings, data }, { oneShot: true });
    const open = session;
    // As at a start, an address that names no agent is a fault in the settings.
    for (const entry of entries) open.agent(firstAddress(entry));
    const tried = agents.map(([prefix, agent]) => finding(`agent ${prefix}/`, () => tryAgent(open, agent, settings)));
    return [...(await Promise.all(tried)), ...ports];
  } catch (error) {
    if (!(error instanceof TacetError && /RELAY|GATEWAY|HUB|DIRECTORY|OVERLOADED/.test(error.code))) throw error;
    const examples = agents.every(([, agent]) => isPlaceholder(parseAddress(firstAddress(agent)).relay));
    return [{ check: 'link', result: examples ? 'skipped' : 'failed', detail: error.message }];
  } finally {
    await session?.destroy();
    await rm(data, { recursive: true, force: true });
  }
}

async function tryAgent(
  session: JsonSession,
  agent: AgentSettings,
  settings: SidecarSettings,
): Promise<string | Omit<Finding, 'check'>> {
  const { chain, capability } = agent.delegation ?? settings.delegation ?? {};
  const leaf = chain === undefined ? undefined : verifyChain(readChain(chain), { maxDepth: Infinity });
  if (leaf && capability && !leaf.scope.includes(capability)) throw new Error(`${chain} does not grant ${capability}.`);

  const address = firstAddress(agent);
  if (session.directory(parseAddress(address).gatewayKey)?.tokens !== 'required') {
    await session.agent(address).card();
    return 'Its card came through the relay.';
  }
  // A wallet may hold tokens that were fetched for it.
  if (!(agent.account ?? settings.account ?? process.env.TACET_ACCOUNT) && !existsSync(settings.data)) {
    throw new Error('Its gateway requires tokens, and there is no account. Set accountFile or TACET_ACCOUNT.');
  }
  return { result: 'skipped', detail: 'Its gateway answers. A call takes a token: try one with `tacet probe`.' };
}
