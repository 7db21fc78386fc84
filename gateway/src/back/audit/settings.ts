import { readSecret } from '@tacet/runtime/files';
import { checkUrl } from '@tacet/runtime/net';
import { duration } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { MAX_INTERVAL_MS } from '@tacet/shared/tlog';
import { z } from 'zod';

const DAY_MS = 86_400_000;
export const DEFAULT_RETENTION_MS = 30 * DAY_MS;
export const DEFAULT_INTERVAL_MS = 60_000;

export const auditSettings = {
  auditUrl: z.string().optional().describe('A webhook that is sent every provenance record, at least once.'),
  auditSecretFile: z.string().optional().describe('A file holding the bearer secret for the audit webhook.'),
  recordRetention: duration('d', 60_000, 3650 * DAY_MS)
    .default(DEFAULT_RETENTION_MS)
    .describe('How long provenance records are kept, and their delivery is retried.'),
  logInterval: duration('s', 0, MAX_INTERVAL_MS)
    .default(DEFAULT_INTERVAL_MS)
    .describe('How often the record log gets a leaf, busy or idle. 0 turns it off.'),
};

export interface AuditConfig {
  readonly auditUrl?: string;
  readonly auditSecretFile?: string;
  /** In milliseconds. */
  readonly recordRetention?: number;
  readonly logInterval?: number;
  readonly insecureHttp?: boolean;
}

export interface AuditTarget {
  readonly url: URL;
  readonly secret: string | undefined;
}

/** Checks the webhook's settings and reads its secret. Returns nothing if there is no webhook. */
export function auditTargetOf({ auditUrl, auditSecretFile, insecureHttp }: AuditConfig): AuditTarget | undefined {
  if (auditUrl === undefined) {
    if (auditSecretFile === undefined) return undefined;
    throw new TacetError('CONFIG_ERROR', 'auditSecretFile is set, but auditUrl is not. Set both, or neither.');
  }
  const secret = auditSecretFile && readSecret(auditSecretFile, 'audit secret');
  if (secret && !/^[\x20-\x7e]+$/.test(secret)) {
    throw new TacetError('CONFIG_ERROR', `The audit secret ${auditSecretFile} must be one line of ASCII.`);
  }
  return { url: checkUrl(auditUrl, 'The audit URL', insecureHttp), secret };
}
