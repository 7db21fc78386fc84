import { duration } from '@tacet/runtime/settings';
import { z } from 'zod';

const DAY_MS = 86_400_000;
export const DEFAULT_RETENTION_MS = 30 * DAY_MS;

export const auditSettings = {
  auditUrl: z.string().optional().describe('A webhook that is sent every provenance record, at least once.'),
  auditSecretFile: z.string().optional().describe('A file holding the bearer secret for the audit webhook.'),
  recordRetention: duration('d', 60_000, 3650 * DAY_MS)
    .default(DEFAULT_RETENTION_MS)
    .describe('How long provenance records are kept, and their delivery is retried.'),
};

export interface AuditConfig {
  readonly auditUrl?: string;
  readonly auditSecretFile?: string;
  /** In milliseconds. */
  readonly recordRetention?: number;
  readonly insecureHttp?: boolean;
}
