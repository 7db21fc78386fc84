import { statSync } from 'node:fs';
import { type BackgroundStatus, backgroundLanes } from '@tacet/client/background';
import { type GatewayStatus, JsonSession } from '@tacet/client/session';
import { type Balance, listWallets, readBalance } from '@tacet/client/tokens';
import { checkUrl, trustFor } from '@tacet/runtime/net';
import { formatDuration } from '@tacet/runtime/settings';
import { type JsonObject, reasonOf } from '@tacet/shared/a2a';
import { periodAt } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { printable, printJson } from '../output.ts';
import { callSchema, sessionOf, sidecarSecret, targetOf } from './calling.ts';
import { transferLine } from './progress.ts';

const schema = callSchema.extend({ sidecar: z.string().optional() });
type StatusSettings = z.output<typeof schema>;

interface Report {
  readonly facts: { readonly gatewayKey: string; readonly tokens: Balance };
  readonly lines: readonly string[];
}

const time = (ms: number): string => new Date(ms).toISOString().replace(/\.\d+Z$/, 'Z');

export const status: Run = async ({ args: [target], settings: read }) => {
  const settings = await read(schema);
  if (target && settings.sidecar) throw new TacetError('CONFIG_ERROR', 'Give an address or --sidecar, not both.');
  const reports = await (settings.sidecar
    ? ofSidecar(settings.sidecar, sidecarSecret(settings))
    : target
      ? ofGateway(target, settings)
      : ofWallets(settings));
  const lanes = (settings.sidecar ? [] : await backgroundLanes(settings.data))
    .map((lane) => lane.status)
    .filter(({ gatewayKey }) => !target || reports.some(({ facts }) => facts.gatewayKey === gatewayKey));
  if (settings.json)
    return printJson({ gateways: reports.map(({ facts }) => facts), ...(lanes.length > 0 && { lanes }) });
  if (reports.length === 0)
    console.error(`No tokens are kept in ${settings.data}. Give an address to check its gateway.`);
  for (const { facts, lines } of reports) {
    const tokens = facts.tokens.map(
      ({ tokens: count, scope, validFrom, validUntil }) =>
        `tokens   ${count} for ${scope}, ${time(validFrom)} to ${time(validUntil)}`,
    );
    const all = [`gateway  ${facts.gatewayKey}`, ...lines, ...(tokens.length > 0 ? tokens : ['tokens   none held'])];
    console.log(printable(all.join('\n')));
  }
  for (const lane of lanes) console.log(printable(laneLines(lane).join('\n')));
};

function laneLines({
  pid,
  profile,
  relay,
  openCalls,
  transfers = [],
  epochEndsAt,
  drawAt,
  warnings,
}: BackgroundStatus): string[] {
  const state = epochEndsAt ? `${openCalls} calls open, epoch ends at ${time(epochEndsAt)}` : 'silent';
  return [
    `lane     process ${pid}, ${profile}, through ${relay}`,
    `         ${state}${drawAt ? `, draws at ${time(drawAt)}` : ''}`,
    ...transfers.map(transferLine),
    ...warnings.map((warning) => `warning  ${warning}`),
  ];
}

async function ofWallets({ data, dataKeyFile }: StatusSettings): Promise<Report[]> {
  const keys = await listWallets(data);
  return Promise.all(
    keys.map(async (gatewayKey) => ({
      facts: { gatewayKey, tokens: await readBalance({ data, dataKeyFile }, gatewayKey) },
      lines: [],
    })),
  );
}

/** Fetches the directory and makes no call, so there is nothing for cover to hide. */
async function ofGateway(target: string, settings: StatusSettings): Promise<Report[]> {
  const session = { ...sessionOf(settings, 'auto'), profile: 'auto' } as const;
  const caller = await JsonSession.open([(await targetOf(target, settings)).agent], session, { oneShot: true });
  try {
    return (await caller.status()).map(({ gatewayKey, relay, tokens }) => {
      const directory = caller.directory(gatewayKey);
      const period = directory && periodAt(directory.periods, Date.now());
      const needs = { minProfile: directory?.minProfile, tokensRequired: directory?.tokens === 'required' };
      const lines = [
        `relay    ${relay}`,
        `needs    ${needs.minProfile} or above, ${needs.tokensRequired ? 'tokens' : 'no tokens'}`,
      ];
      if (period) {
        const { up, down, tickMs } = period.cell;
        lines.push(
          `cells    ${up} bytes up, ${down} down, every ${tickMs} ms`,
          `keys     change at ${time(period.end)}`,
        );
      }
      return { facts: { gatewayKey, relay, ...needs, cell: period?.cell, keysChangeAt: period?.end, tokens }, lines };
    });
  } finally {
    await caller.destroy();
  }
}

async function ofSidecar(where: string, secret: string | undefined): Promise<Report[]> {
  const socketPath = statSync(where, { throwIfNoEntry: false })?.isSocket() ? where : undefined;
  const base = checkUrl(socketPath ? 'http://localhost' : where, 'The --sidecar URL', true);
  const { Agent, request } = await import('undici');
  const answer = await request(`${base.href.replace(/\/$/, '')}/tacet/status`, {
    dispatcher: new Agent({ connect: { socketPath, ...trustFor(base) }, pipelining: 0 }),
    headers: { 'tacet-secret': secret },
    signal: AbortSignal.timeout(10_000),
  })
    .then(({ body }) => body.json() as Promise<{ gateways?: GatewayStatus[]; error?: JsonObject } | null>)
    .catch(() => undefined);
  if (reasonOf({ data: answer?.error?.details }) === 'FOREIGN_USER') {
    throw new TacetError('FOREIGN_USER', 'The sidecar refuses you. Ask as its user, or give its --secret-file.');
  }
  if (!Array.isArray(answer?.gateways)) {
    throw new TacetError(
      'SIDECAR_UNREACHABLE',
      `No sidecar answers at ${socketPath ?? base.origin}. Start one with \`tacet proxy\`.`,
    );
  }
  return answer.gateways.map((facts) => ({
    facts,
    lines: [
      ...(facts.fault ? [`fault    NOT ANSWERING. ${facts.fault}`] : []),
      // Without a relay, no link has opened.
      ...(facts.relay ? linkLines(facts) : []),
    ],
  }));
}

function linkLines(facts: GatewayStatus): string[] {
  return [
    `relay    ${facts.relay}`,
    `link     ${facts.profile}, up for ${formatDuration(Date.now() - facts.startedAt)}, ${facts.openCalls} calls open`,
    `cells    ${facts.cellsSent} sent, ${facts.cellsLost} lost`,
    ...(facts.transfers ?? []).map(transferLine),
  ];
}
