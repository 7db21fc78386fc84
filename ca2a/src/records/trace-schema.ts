import { z } from 'zod';

const digest = z.string().regex(/^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96})$/, 'expected a sha256: or sha384: digest');
const uri = z.string().regex(/^[a-z][a-z0-9+.-]*:\S*$/i, 'expected a URI');
const time = z.int().min(1_700_000_000);
const depth = z.enum(['surface', 'builder', 'transitive']);

export const TRACE_PROFILE = 'tag:agentrust-io.com,2026:trace-v0.2';

/** A TRACE 0.2 trust record, narrowed to the Ed25519 keys that cA2A signs with. It never alters what it parses. */
export const traceSchema = z
  .strictObject({
    eat_profile: z.literal(TRACE_PROFILE),
    iat: time,
    subject: z.string().regex(/^(spiffe:\/\/|did:)/, 'expected a SPIFFE id or a DID'),
    model: z.strictObject({
      provider: z.string(),
      model_id: z.string(),
      version: z.string().optional(),
      weights_digest: digest.optional(),
      aibom_uri: uri.optional(),
    }),
    runtime: z.strictObject({
      platform: z.enum([
        'amd-sev-snp',
        'arm-cca',
        'aws-nitro',
        'azure-cvm-sev-snp',
        'google-confidential-space',
        'intel-tdx',
        'nvidia-blackwell',
        'nvidia-h100',
        'software-only',
        'tpm2',
      ]),
      measurement: digest,
      rim_uri: uri.optional(),
      nonce: z.string().optional(),
      firmware_version: z.string().optional(),
    }),
    policy: z.strictObject({
      bundle_hash: digest,
      enforcement_mode: z.enum(['enforce', 'advisory', 'silent', 'declared']),
      version: z.string().optional(),
      policy_uri: uri.optional(),
    }),
    data_class: z.string(),
    tool_transcript: z
      .strictObject({ hash: digest, call_count: z.int().min(0).optional(), transcript_uri: uri.optional() })
      .optional(),
    delegation: z.strictObject({ parent_record_hash: digest, credential_id: z.string().min(1) }).optional(),
    origin: z
      .strictObject({
        kind: z.enum(['self', 'third-party-control-plane', 'log-import']),
        producer: z.string().min(1),
        source_event_id: z.string().min(1).optional(),
        ingested_at: time.optional(),
      })
      .optional(),
    build_provenance: z.strictObject({
      slsa_level: z.int().min(0).max(3),
      digest,
      builder: z.string().optional(),
      provenance_uri: uri.optional(),
      provenance_depth: depth.optional(),
    }),
    appraisal: z.strictObject({
      status: z.enum(['affirming', 'warning', 'contraindicated', 'none']),
      verifier: uri,
      policy_ref: uri.optional(),
      timestamp: z.int().optional(),
      provenance_depth_verified: depth.optional(),
    }),
    transparency: uri.optional(),
    cnf: z.strictObject({
      jwk: z.looseObject({ kty: z.literal('OKP'), crv: z.literal('Ed25519'), x: z.base64url().length(43) }),
    }),
    // The spare bits are zero. Links cover the signature's text, so another spelling would pass for another record.
    signature: z.string().regex(/^[\w-]{85}[AQgw]$/, 'expected 64 bytes in base64url'),
  })
  .refine(
    ({ origin, runtime }) => !origin || origin.kind === 'self' || runtime.platform === 'software-only',
    'a record made by a third party cannot claim a hardware platform',
  );
