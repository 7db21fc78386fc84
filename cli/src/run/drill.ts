import { FIGURES, runDrill } from '@tacet/loadtest/drills';
import { flag, integer } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { ExitCode, printJson, table } from '../output.ts';

const schema = z.strictObject({
  calls: integer(1, 1_000_000).default(10_000),
  lossyRedis: flag.default(false),
  json: flag.default(false),
});

export const drill: Run = async (invocation) => {
  const { json, ...options } = await invocation.settings(schema);
  const stopping = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.once(signal, () => stopping.abort(new TacetError('INTERRUPTED', 'The drill was stopped.')));
  }
  const report = await runDrill({
    ...options,
    tacet: [process.execPath, ...process.execArgv, ...process.argv.slice(1, 2)],
    signal: stopping.signal,
    onFault: (name, answered) => console.error(`After ${answered} calls: ${name}`),
  });
  if (json) printJson(report);
  else {
    const phases = report.phases.map(({ after, answered, failed }) => {
      const faults = Object.entries(failed).map(([code, count]) => `${count} ${code}`);
      return [after, `${answered}`, faults.join(', ') || '0'];
    });
    const figures = Object.entries(report.figures).map(([name, { count, of }]) => {
      return [FIGURES[name as keyof typeof FIGURES], `${count}`, `${of}`];
    });
    const slowdowns = report.slowdowns.map(({ beside, usual, during, onTarget }) => {
      const times = [usual, during].map(({ medianMs, p95Ms }) => `${medianMs}, ${p95Ms}`);
      return [beside, ...times, onTarget ? 'yes' : 'no'];
    });
    const heads = ['SMALL CALLS BESIDE', 'USUAL MS (MEDIAN, P95)', 'DURING', 'WITHIN 3 TIMES'];
    console.log(`${table([heads, ...slowdowns])}\n`);
    console.log(table([['AFTER', 'ANSWERED', 'FAILED'], ...phases]));
    console.log(`\n${table([['FIGURE', 'COUNT', 'OUT OF'], ...figures])}\n`);
    console.log(`${report.passed ? 'Passed' : 'Failed'}: ${report.answered} calls answered in ${report.seconds} s.`);
  }
  return report.passed ? 0 : ExitCode.failed;
};
