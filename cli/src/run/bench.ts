import { type BenchOptions, type BenchReport, figure, type Row, runBench } from '@tacet/loadtest/bench';
import { checkUrl, isLoopback } from '@tacet/runtime/net';
import { flag, integer } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { ExitCode, printable, printJson, table } from '../output.ts';
import { stopSignal } from '../signals.ts';

const MINUTES = 'must be a number of minutes from 0.1 to 120';

const schema = z.strictObject({
  quick: flag.default(false),
  only: z.array(z.string()).optional(),
  soak: z.coerce.number({ error: MINUTES }).min(0.1, MINUTES).max(120, MINUTES).optional(),
  records: integer(100, 10_000_000).optional(),
  peerUrl: z.string().optional(),
  peerPid: integer(1).optional(),
  peerKeysUrl: z.string().optional(),
  json: flag.default(false),
});

/** A missed target is a result. Only a scenario that breaks off fails the command. */
export const bench: Run = async (invocation) => {
  const settings = await invocation.settings(schema);
  const peer = peerOf(settings);
  // Exiting, unlike dying of the signal, stops the servers and removes their files.
  void stopSignal().then(() => process.exit(ExitCode.failed));
  const report = await runBench({
    tacet: [process.execPath, ...process.execArgv, process.argv[1] ?? 'tacet'],
    quick: settings.quick,
    only: settings.only && [...settings.only, ...(peer ? ['peer'] : []), ...(settings.soak ? ['soak'] : [])],
    soakMinutes: settings.soak,
    records: settings.records,
    peer,
    onProgress: (scenario) => console.error(`Measuring: ${scenario}`),
  });
  if (settings.json) printJson(report);
  else console.log(describe(report));
  for (const { scenario, cause } of report.failures) console.error(`tacet: ${scenario} failed: ${printable(cause)}`);
  return report.failures.length > 0 ? ExitCode.failed : 0;
};

function peerOf({ peerUrl, peerPid, peerKeysUrl, only }: z.output<typeof schema>): BenchOptions['peer'] {
  if (!peerUrl && !peerPid && !peerKeysUrl && !only?.includes('peer')) return undefined;
  if (!peerUrl || !peerPid) throw new TacetError('CONFIG_ERROR', 'To measure a peer, give --peer-url and --peer-pid.');
  if (![peerUrl, peerKeysUrl ?? peerUrl].every((url) => isLoopback(checkUrl(url, "The peer's URL", true).hostname))) {
    throw new TacetError(
      'CONFIG_ERROR',
      'The peer must listen on loopback, since its CPU time is read on this machine.',
    );
  }
  return { url: peerUrl, pid: peerPid, keysUrl: peerKeysUrl };
}

function describe({ machine, quick, rows }: BenchReport): string {
  const { cpu, cores, node, loadAtStart } = machine;
  const heading = `${cpu}, ${cores} cores, Node ${node}, load ${figure(loadAtStart)} at the start${quick ? ', quick run' : ''}`;
  return `${heading}\n\n${table([['measure', 'measured', 'target', 'met', 'note'], ...rows.map(cellsOf)])}`;
}

function cellsOf({ measure, value, unit, target, met, note }: Row): string[] {
  return [
    measure,
    value === null ? 'not measured' : `${figure(value)} ${unit}`,
    target ? `${target.bound} ${figure(target.value)}` : '',
    met === null ? '' : met ? 'yes' : 'NO',
    note,
  ];
}
