import { tdxEvidence } from '../evidence.ts';
import { parseCollateral, renewable } from '../files.ts';
import { parseTdxQuote } from '../tdx-quote.ts';
import { requestReport } from './configfs-tsm.ts';
import type { EvidenceSource } from './source.ts';

export function tdxSource({ reportDir, collateral: path }: { reportDir: string; collateral?: string }): EvidenceSource {
  const readCollateral = renewable(path ? [path] : [], parseCollateral);
  return async (binding) => {
    const { outblob } = await requestReport({ reportDir, provider: 'tdx_guest', inputs: { inblob: binding } });
    if (outblob.length === 0)
      throw new Error('the quote is empty. Check that the host runs a quote generation service.');
    const [collateral] = await readCollateral();
    return {
      measurement: `sha384:${parseTdxQuote(outblob).report.mrTd.toString('hex')}`,
      evidence: tdxEvidence.encode({ format: 'tdx-v1', quote: outblob, ...(collateral && { collateral }) }),
    };
  };
}
