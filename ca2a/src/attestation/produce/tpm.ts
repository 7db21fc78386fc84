import { type ExecFileException, execFile } from 'node:child_process';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { chainFrom, type EvidenceSource, tpmEvidence } from '../evidence.ts';
import { parseTpmQuote } from '../tpm-quote.ts';

const QUOTE_TIMEOUT_MS = 15_000;

export function tpmSource(settings: {
  key: string;
  scheme?: string;
  certificates: string[];
  pcrs: number[];
  tcti: string;
}): EvidenceSource {
  const chain = chainFrom(settings.certificates);
  return async (binding) => {
    const folder = await mkdtemp(join(tmpdir(), 'tacet-quote-'));
    const [quotePath, signaturePath] = [join(folder, 'quote'), join(folder, 'signature')];
    try {
      await runQuote([
        `--tcti=${settings.tcti}`,
        `--key-context=${settings.key}`,
        `--pcr-list=sha256:${settings.pcrs.join()}`,
        `--qualification=${Buffer.from(binding).toString('hex')}`,
        '--hash-algorithm=sha256',
        ...(settings.scheme ? [`--scheme=${settings.scheme}`] : []),
        `--message=${quotePath}`,
        `--signature=${signaturePath}`,
      ]);
      const [quote, signature, certificates] = await Promise.all([
        readFile(quotePath),
        readFile(signaturePath),
        chain(),
      ]);
      return {
        measurement: `sha256:${parseTpmQuote(quote).pcrDigest.toString('hex')}`,
        evidence: tpmEvidence.encode({ format: 'tpm-v1', quote, signature, certificates }),
      };
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  };
}

async function runQuote(args: string[]): Promise<void> {
  try {
    await promisify(execFile)('tpm2_quote', args, { timeout: QUOTE_TIMEOUT_MS, killSignal: 'SIGKILL' });
  } catch (cause) {
    const { code, killed, stderr = '' } = cause as ExecFileException;
    if (code === 'ENOENT') throw new Error('tpm2_quote is not on the PATH. Install tpm2-tools.', { cause });
    if (killed) throw new Error(`the TPM did not answer within ${QUOTE_TIMEOUT_MS / 1000} s.`, { cause });
    const reason = stderr.split('\n').find((line) => line.startsWith('ERROR: ')) ?? `exit status ${code}`;
    throw new Error(`tpm2_quote failed (${reason}). Check the attester's tcti, key and scheme.`, { cause });
  }
}
