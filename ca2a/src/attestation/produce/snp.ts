import { snpEvidence } from '../evidence.ts';
import { parseCertificates } from '../files.ts';
import { isZero, parseSnpReport } from '../snp-report.ts';
import { requestReport } from './configfs-tsm.ts';
import { chainFrom, type EvidenceSource } from './source.ts';

/** Entries of the certificate table (AMD's GHCB specification). The ASK's also holds a VLEK's issuer. */
const Guid = {
  vcek: '63da758de6644564adc5f4b93be8accd',
  vlek: 'a8074bc2a25a483eaae639c045a0b8a1',
  ask: '4ab7b379bbac4fe4a02f05aef327c782',
} as const;
const ENTRY_BYTES = 24;

export function snpSource(settings: { reportDir: string; vmpl: number; certificates?: string[] }): EvidenceSource {
  const ownChain = settings.certificates && chainFrom(settings.certificates);
  return async (binding) => {
    const { outblob, auxblob = Buffer.alloc(0) } = await requestReport({
      reportDir: settings.reportDir,
      provider: 'sev_guest',
      inputs: { privlevel: String(settings.vmpl), inblob: binding },
      withAuxblob: !ownChain,
    });
    const { measurement, signingKey } = parseSnpReport(outblob);
    const certificates = ownChain ? await ownChain() : hostChain(auxblob, signingKey);
    return {
      measurement: `sha384:${measurement.toString('hex')}`,
      evidence: snpEvidence.encode({ format: 'sev-snp-v1', report: outblob, certificates }),
    };
  };
}

function hostChain(table: Buffer, signingKey: 'vcek' | 'vlek'): Buffer[] {
  const entries = new Map<string, Buffer>();
  for (let at = 0; at + ENTRY_BYTES <= table.length && !isZero(table.subarray(at, at + 16)); at += ENTRY_BYTES) {
    const offset = table.readUInt32LE(at + 16);
    entries.set(table.toString('hex', at, at + 16), table.subarray(offset, offset + table.readUInt32LE(at + 20)));
  }
  return [Guid[signingKey], Guid.ask].flatMap((guid) => {
    const entry = entries.get(guid);
    if (!entry)
      throw new Error("the host does not supply the certificates. Name their files in the attester's settings.");
    return parseCertificates(entry).map(({ raw }) => raw);
  });
}
