export { audienceAt, audienceOf, checkAudience } from './audience.ts';
export { declareExtension } from './card.ts';
export { decodeHandle, encodeHandle } from './handle.ts';
export * from './metadata.ts';
export { referenceFault, sendForTask, TASK_PATH, taskAccepted } from './reference-transport.ts';
