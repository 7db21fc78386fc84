export * from './provenance.ts';
export * from './signed.ts';
export * from './trace.ts';
