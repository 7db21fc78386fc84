import { quote } from '../encoding/index.ts';
import { isDenial } from '../records/index.ts';
import { type Hop, isProven } from './report.ts';

/** Draws workflows for a person, a call to a line. `names` gives keys their names; others are cut short. */
export function drawTree(roots: readonly Hop[], names: ReadonlyMap<string, string> = new Map()): string {
  const lines: string[] = [];
  const pending = roots.toReversed().map((hop) => ({ hop, lead: '', indent: '' }));
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { hop, lead, indent } = next;
    lines.push(lead + describe(hop, names));
    for (const [fromEnd, child] of hop.children.toReversed().entries()) {
      const [branch, below] = fromEnd === 0 ? ['└─ ', '   '] : ['├─ ', '│  '];
      pending.push({ hop: child, lead: indent + branch, indent: indent + below });
    }
  }
  return lines.join('\n');
}

function describe(hop: Hop, names: ReadonlyMap<string, string>): string {
  const { record, receipt, signer } = hop;
  const party = (key: string): string => names.get(key) ?? (/^[0-9a-f]{64}$/.test(key) ? key.slice(0, 12) : quote(key));
  const capability = receipt?.capability ?? record.requested_capability;
  const caller = isProven(hop) ? party(record.subject) : `${party(record.subject)} (unproven)`;
  return [
    isDenial(record) ? 'REFUSED' : 'allowed',
    receipt ? `${caller} → ${party(receipt.signer)}` : caller,
    capability != null && quote(capability),
    record.scope.length > 0 && `scope [${record.scope.map(quote).join(', ')}]`,
    record.caller_attestation !== 'not_offered' && `attestation ${record.caller_attestation}`,
    receipt && new Date(receipt.iat * 1000).toISOString().replace('.000', ''),
    !receipt && (signer ? `signed by ${party(signer)}` : 'unsigned'),
    isDenial(record) && (receipt?.code ?? quote(record.denial_reason ?? '')),
  ]
    .filter(Boolean)
    .join('  ');
}
