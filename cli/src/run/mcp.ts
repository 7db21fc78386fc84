import { openBackgroundLink } from '@tacet/client/background';
import { MAX_WAIT_MS, mcpOverStdio } from '@tacet/client/mcp';
import { firstAddress, JsonSession } from '@tacet/client/session';
import { duration } from '@tacet/runtime/settings';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import type { Run } from '../command.ts';
import { serverSignals, stopSignal } from '../signals.ts';
import { callSchema, headersOf, sessionOf, targetOf } from './calling.ts';

const schema = callSchema.extend({ maxWait: duration('s', 1).default(MAX_WAIT_MS) });

type McpSettings = ReturnType<typeof schema.parse>;
type AgentEntry = Awaited<ReturnType<typeof targetOf>>['agent'];

/** The arguments, or without any the configuration's agents. Each has its name there, if it has one. */
async function agentsOf(args: readonly string[], settings: McpSettings): Promise<[name: string, agent: AgentEntry][]> {
  const agents: [string, AgentEntry][] = [];
  for (const text of args.length > 0 ? args : Object.keys(settings.agents)) {
    agents.push([Object.hasOwn(settings.agents, text) ? text : '', (await targetOf(text, settings)).agent]);
  }
  if (args.length === 0 && settings.address) agents.push(['', { address: settings.address }]);
  if (agents.length === 0) throw new TacetError('CONFIG_ERROR', 'Give an address, or list agents in --config.');

  const parsed = agents.map(([name, agent]) => ({ name, own: agent, ...parseAddress(firstAddress(agent)) }));
  for (const { name, own, agent, gatewayKey } of parsed) {
    if (!agent && (own.cardKeys || own.delegation || own.bulk)) {
      const cure = 'Give cardKeys, delegation and bulk at the top of the file, or for each agent.';
      throw new TacetError('CONFIG_ERROR', `The address of ${name} names no agent. ${cure}`);
    }
    if (agent && !name && parsed.some((it) => (it.name || it.agent) === agent && it.gatewayKey !== gatewayKey)) {
      throw new TacetError('CONFIG_ERROR', `Two agents are called ${agent}. Name them in --config.`);
    }
  }
  const [first] = parsed;
  const isOne = parsed.every((it) => it.agent && it.agent === first?.agent && it.gatewayKey === first.gatewayKey);
  if (settings.authorization && !isOne) {
    throw new TacetError('CONFIG_ERROR', 'Every agent would see --authorization. Give that agent a server of its own.');
  }
  return agents;
}

export const mcp: Run = async ({ args, settings: read, applying }) => {
  const say = (message: string): void => console.error(message);
  const stopping = serverSignals({
    say,
    reload: () => say('SIGHUP is ignored. Have the host start the server again.'),
  });
  const settings = await read(schema);
  const named = await applying(() => agentsOf(args, settings));
  const agents = named.map(([, agent]) => agent);
  // The host decides how long the server runs.
  const options = await applying(() => ({ ...sessionOf(settings, 'cover'), stayForMs: undefined }));

  /** A lane draws for one account, and is given one only where it can be no other gateway's. */
  const walletOf = (laneKey: string): Parameters<typeof openBackgroundLink>[1] => {
    const keyOf = (agent: AgentEntry): string => parseAddress(firstAddress(agent)).gatewayKey;
    const isOnly = new Set(agents.map(keyOf)).size === 1;
    const own = isOnly ? agents : agents.filter((agent) => keyOf(agent) === laneKey);
    const common = isOnly ? (options.account ?? process.env.TACET_ACCOUNT) : undefined;
    return {
      account: own.find(({ account }) => account)?.account ?? common,
      quotaShare: own.find(({ quotaShare }) => quotaShare)?.quotaShare ?? options.quotaShare,
      dataKeyFile: options.dataKeyFile,
    };
  };
  // Not waited for: a host gives a server only seconds to answer.
  const session = applying(() =>
    JsonSession.open(agents, options, {
      outlastsOutage: true,
      leavesMailboxes: true,
      openLink: (link) => openBackgroundLink({ ...link, data: options.data }, walletOf(link.gatewayKey)),
    }),
  );
  const server = mcpOverStdio({
    session,
    addresses: named.map(([name, agent]) => [name, firstAddress(agent)]),
    headers: headersOf(settings),
    maxWaitMs: settings.maxWait,
    warn: (message) => options.onWarning?.(message),
  });
  await Promise.race([server.closed, stopping, session.then(({ closed }) => closed)]).finally(() => server.close());
  // At once, unless no background lane could run.
  const open = await session;
  await Promise.race([open.close(), stopSignal().then(() => open.destroy())]);
};
