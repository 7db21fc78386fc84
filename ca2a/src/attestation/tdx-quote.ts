import { Quote, type TDReport10 } from '@phala/dcap-qvl';
import { derBlocks } from './files.ts';
import { demand, parsing } from './refusal.ts';

const TEE_TYPE_TDX = 0x81;

export interface TdxQuote {
  readonly report: TDReport10;
  /** DER, leaf first. */
  readonly pckChain: readonly Buffer[];
}

/** A quote of version 4 or 5 that carries its PCK chain. */
export function parseTdxQuote(bytes: Buffer): TdxQuote {
  return parsing('The TDX quote is malformed, or lacks its PCK chain.', () => {
    demand([4, 5].includes(bytes.readUInt16LE(0)), 'The TDX quote is not of version 4 or 5.');
    const quote = Quote.parse(bytes);
    const report = quote.report.asTd10();
    demand(report && quote.header.teeType === TEE_TYPE_TDX, 'The quote is not from a TDX trust domain.');
    return { report, pckChain: derBlocks(Buffer.from(quote.rawCertChain()), 'CERTIFICATE') };
  });
}
