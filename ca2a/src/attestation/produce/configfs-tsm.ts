/** Linux's interface for confidential guests, from 6.7 on (Documentation/ABI/testing/configfs-tsm-report). */
import { randomUUID } from 'node:crypto';
import fs from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '@tacet/shared/errors';
import {
  chainFrom,
  type EvidenceSource,
  parseCertificates,
  parseCollateral,
  renewable,
  snpEvidence,
  tdxEvidence,
} from '../evidence.ts';
import { isZero, parseSnpReport } from '../snp-report.ts';
import { parseTdxQuote } from '../tdx-quote.ts';

interface ReportRequest {
  readonly reportDir: string;
  readonly provider: 'sev_guest' | 'tdx_guest';
  readonly inputs: { readonly privlevel?: string; readonly inblob: Uint8Array };
  readonly withAuxblob?: boolean;
}

async function requestReport(request: ReportRequest): Promise<{ outblob: Buffer; auxblob?: Buffer }> {
  const { reportDir, provider, inputs, withAuxblob } = request;
  // The kernel fills a new folder with the attributes of one report.
  const entry = join(reportDir, `tacet-${randomUUID()}`);
  await fs.mkdir(entry).catch((cause: unknown) => {
    const advice = 'This needs a confidential guest, Linux 6.7 or later, and the right to write there.';
    throw new Error(`${messageOf(cause)}. ${advice}`, { cause });
  });
  const read = (name: string): Promise<Buffer> => fs.readFile(join(entry, name));
  try {
    const found = (await read('provider')).toString().trim();
    if (found !== provider)
      throw new Error(`this guest's provider is ${found}, not ${provider}. Set the right platform.`);
    const writes = Object.entries(inputs);
    for (const [name, value] of writes) await fs.writeFile(join(entry, name), value);
    const outblob = await read('outblob');
    const auxblob = withAuxblob ? await read('auxblob') : undefined;
    if (Number(await read('generation')) !== writes.length)
      throw new Error('another process wrote to the same report.');
    return { outblob, auxblob };
  } finally {
    await fs.rmdir(entry);
  }
}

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
