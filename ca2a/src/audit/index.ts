export { auditRecords } from './audit.ts';
export { drawTree } from './draw.ts';
export { exportRecords } from './export.ts';
export { type AuditReport, type AuditRules, GAPS, type Gap, type Hop, isProven } from './report.ts';
