/** Agent Cards as callers get them. An edited card never keeps a signature that was made before the edit. */
export { exportCard } from './export.ts';
