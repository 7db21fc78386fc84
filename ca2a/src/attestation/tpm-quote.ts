/** TPMS_ATTEST and TPMT_SIGNATURE of the TPM 2.0 Library, Part 2. Numbers are big-endian. */
import { constants, type KeyObject, verify } from 'node:crypto';
import { concat, Reader } from '@tacet/shared/bytes';
import { demand, parsing, refusal } from './refusal.ts';

const TPM_GENERATED_VALUE = 0xff544347;
const TPM_ST_ATTEST_QUOTE = 0x8018;
const Algorithm = { sha256: 0x000b, rsassa: 0x0014, rsapss: 0x0016, ecdsa: 0x0018 } as const;
const CLOCK_INFO_BYTES = 17;
const FIRMWARE_VERSION_BYTES = 8;
const MIN_RSA_BITS = 2048;
const SCALAR_BYTES: Record<string, number | undefined> = { prime256v1: 32, secp384r1: 48 };

export interface TpmQuote {
  readonly extraData: Uint8Array;
  /** Indexes in the SHA-256 bank, in rising order. */
  readonly pcrs: readonly number[];
  readonly pcrDigest: Buffer;
}

const sized = (reader: Reader): Uint8Array => reader.bytes(reader.u16());

export function parseTpmQuote(bytes: Uint8Array): TpmQuote {
  return parsing('The TPM quote is cut short.', () => {
    const reader = new Reader(bytes);
    demand(reader.u32() === TPM_GENERATED_VALUE, 'The quote was not made by a TPM.');
    demand(reader.u16() === TPM_ST_ATTEST_QUOTE, 'The TPM evidence is not a quote.');
    sized(reader); // qualifiedSigner
    const extraData = sized(reader);
    reader.bytes(CLOCK_INFO_BYTES + FIRMWARE_VERSION_BYTES);
    demand(reader.u32() === 1 && reader.u16() === Algorithm.sha256, 'The TPM quote must cover the SHA-256 bank alone.');
    const pcrs = [...reader.bytes(reader.u8())].flatMap((byte, index) =>
      [0, 1, 2, 3, 4, 5, 6, 7].filter((bit) => (byte >> bit) & 1).map((bit) => 8 * index + bit),
    );
    const pcrDigest = Buffer.from(sized(reader));
    demand(pcrDigest.length === 32, 'The PCR digest of the TPM quote is not SHA-256.');
    demand(reader.remaining === 0, 'The TPM quote has bytes after its end.');
    return { extraData, pcrs, pcrDigest };
  });
}

export function verifyTpmSignature(quote: Uint8Array, signature: Uint8Array, key: KeyObject): void {
  const verified = parsing('The signature of the TPM quote is malformed.', () => {
    const reader = new Reader(signature);
    const scheme = reader.u16();
    demand(reader.u16() === Algorithm.sha256, 'The TPM quote is not signed with SHA-256.');
    const matches =
      scheme === Algorithm.ecdsa ? verifyEcdsa(quote, reader, key) : verifyRsa(quote, reader, key, scheme);
    return matches && reader.remaining === 0;
  });
  demand(verified, 'The TPM quote is not signed by the attestation key.');
}

function verifyEcdsa(quote: Uint8Array, reader: Reader, key: KeyObject): boolean {
  const size = SCALAR_BYTES[key.asymmetricKeyDetails?.namedCurve ?? ''];
  if (!size) throw unsuitableKey();
  const scalars = [sized(reader), sized(reader)].flatMap((scalar) => [new Uint8Array(size - scalar.length), scalar]);
  return verify('sha256', quote, { key, dsaEncoding: 'ieee-p1363' }, concat(scalars));
}

function verifyRsa(quote: Uint8Array, reader: Reader, key: KeyObject, scheme: number): boolean {
  demand(
    scheme === Algorithm.rsassa || scheme === Algorithm.rsapss,
    'The TPM quote is signed with neither RSA nor ECDSA.',
  );
  if (key.asymmetricKeyType !== 'rsa' || (key.asymmetricKeyDetails?.modulusLength ?? 0) < MIN_RSA_BITS)
    throw unsuitableKey();
  const padding = scheme === Algorithm.rsapss ? constants.RSA_PKCS1_PSS_PADDING : constants.RSA_PKCS1_PADDING;
  return verify('sha256', quote, { key, padding }, sized(reader));
}

function unsuitableKey(): Error {
  return refusal('The attestation key must suit its signature, and be P-256, P-384 or RSA of 2048 bits or more.');
}
