// Lets worker threads and child processes that tests start run the TypeScript sources.
import { register } from 'tsx/esm/api';

register();
