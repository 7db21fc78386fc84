/** Provenance records: kept in the store, and delivered at least once to the operator's audit webhook. */
export { openRecordBook } from './book.ts';
export { readRecords } from './records.ts';
export { auditSettings } from './settings.ts';
