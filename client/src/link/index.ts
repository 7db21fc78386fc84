export type * from './link.ts';
export { openLink, openLocalLink } from './open.ts';
