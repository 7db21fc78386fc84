export * from './directory.ts';
export * from './ring.ts';
export { type HeldTokenKey, readSchedule, retireKeys } from './schedule.ts';
