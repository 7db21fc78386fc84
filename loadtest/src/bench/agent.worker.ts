/** The demo agent as a process of its own. It prints its URL. */
import { startDemoAgent } from '../agent/index.ts';

console.log((await startDemoAgent({ record: false })).url);
