/** Provenance records: kept in the store, and delivered at least once to the operator's audit webhook. */
export { openRecordBook, type RecordBook, type RecordBookOptions } from './book.ts';
export { readRecords } from './records.ts';
export { type AuditConfig, auditSettings } from './settings.ts';
