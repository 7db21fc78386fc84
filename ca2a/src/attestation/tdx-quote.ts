/** A TDX quote of version 4 or 5, as Intel's Quote Verification Library reads it. Numbers are little-endian. */
import { derBlocks } from './evidence.ts';
import { demand, parsing } from './refusal.ts';

const HEADER_BYTES = 48;
const ECDSA_P256 = 2;
const TEE_TYPE_TDX = 0x81;
const QE_REPORT_DATA = 6;
const PCK_CHAIN = 5;
const TDX_1_0 = 2;

/** By body type: TDX 1.0, 1.5 and 1.5 extended. Each begins with the whole of the one before. */
const BODY_BYTES: Record<number, number> = { [TDX_1_0]: 584, 3: 648, 4: 885 };

export interface TdReport {
  /** The module's level, its major version, then the levels of other parts. */
  readonly teeTcbSvn: Buffer;
  readonly mrSignerSeam: Buffer;
  readonly seamAttributes: Buffer;
  readonly attributes: bigint;
  readonly mrTd: Buffer;
  readonly mrConfigId: Buffer;
  readonly rtmrs: readonly [Buffer, Buffer, Buffer, Buffer];
  readonly reportData: Buffer;
}

export interface QeReport {
  readonly bytes: Buffer;
  readonly miscSelect: number;
  readonly attributes: Buffer;
  readonly mrSigner: Buffer;
  readonly productId: number;
  readonly svn: number;
  readonly reportData: Buffer;
}

/** The PCK signs the quoting enclave's report, which vouches for the attestation key, which signs the rest. */
export interface TdxQuote {
  readonly report: TdReport;
  readonly signed: Buffer;
  readonly signature: Buffer;
  /** A P-256 point: x, then y. */
  readonly attestationKey: Buffer;
  readonly qeReport: QeReport;
  readonly qeSignature: Buffer;
  readonly qeAuthData: Buffer;
  /** DER, leaf first. */
  readonly pckChain: readonly Buffer[];
}

class QuoteReader {
  readonly #bytes: Buffer;
  at = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  take(length: number): Buffer {
    if (this.at + length > this.#bytes.length) throw new RangeError('The quote is cut short.');
    this.at += length;
    return this.#bytes.subarray(this.at - length, this.at);
  }

  number(length: 2 | 4): number {
    return this.take(length).readUIntLE(0, length);
  }

  certificationData(type: number): Buffer {
    if (this.number(2) !== type) throw new RangeError(`Expected certification data of type ${type}.`);
    return this.take(this.number(4));
  }
}

/** The quote must carry its PCK chain. Devices pad a quote, so bytes may follow it. */
export function parseTdxQuote(bytes: Buffer): TdxQuote {
  return parsing('The TDX quote is malformed, or lacks its PCK chain.', () => {
    const quote = new QuoteReader(bytes);
    const header = quote.take(HEADER_BYTES);
    const version = header.readUInt16LE(0);
    demand(version === 4 || version === 5, 'The TDX quote is not of version 4 or 5.');
    demand(header.readUInt16LE(2) === ECDSA_P256, 'The TDX quote is not signed with ECDSA on P-256.');
    const size = BODY_BYTES[version === 4 ? TDX_1_0 : quote.number(2)];
    demand(size && header.readUInt32LE(4) === TEE_TYPE_TDX, 'The quote is not from a TDX trust domain.');
    demand(version === 4 || quote.number(4) === size, "The TDX quote's body is not of the size that its type has.");
    const report = tdReportOf(quote.take(size));
    const signed = bytes.subarray(0, quote.at);

    const signatures = new QuoteReader(quote.take(quote.number(4)));
    const [signature, attestationKey] = [signatures.take(64), signatures.take(64)];
    const enclave = new QuoteReader(signatures.certificationData(QE_REPORT_DATA));
    const [qeReport, qeSignature] = [qeReportOf(enclave.take(384)), enclave.take(64)];
    const qeAuthData = enclave.take(enclave.number(2));
    const pckChain = derBlocks(enclave.certificationData(PCK_CHAIN), 'CERTIFICATE');
    return { report, signed, signature, attestationKey, qeReport, qeSignature, qeAuthData, pckChain };
  });
}

function tdReportOf(body: Buffer): TdReport {
  const digest = (at: number): Buffer => body.subarray(at, at + 48);
  return {
    teeTcbSvn: body.subarray(0, 16),
    mrSignerSeam: digest(64),
    seamAttributes: body.subarray(112, 120),
    attributes: body.readBigUInt64LE(120),
    mrTd: digest(136),
    mrConfigId: digest(184),
    rtmrs: [digest(328), digest(376), digest(424), digest(472)],
    reportData: body.subarray(520, 584),
  };
}

function qeReportOf(bytes: Buffer): QeReport {
  return {
    bytes,
    miscSelect: bytes.readUInt32LE(16),
    attributes: bytes.subarray(48, 64),
    mrSigner: bytes.subarray(128, 160),
    productId: bytes.readUInt16LE(256),
    svn: bytes.readUInt16LE(258),
    reportData: bytes.subarray(320),
  };
}
