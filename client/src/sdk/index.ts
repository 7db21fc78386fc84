export { openSessionWith } from './session.ts';
