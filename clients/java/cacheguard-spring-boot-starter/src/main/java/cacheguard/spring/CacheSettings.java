package cacheguard.spring;

import cacheguard.OnOutage;
import java.time.Duration;

/** The settings of one cache, or the defaults of all. What a cache leaves unset, it takes from the defaults. */
public class CacheSettings {
    /** How long past its time-to-live a value is served while one caller reloads it. Default: 0. */
    private Duration stale;

    /** Reload a value once this little of its time-to-live is left. Default: 0. */
    private Duration refresh;

    /** Repeat each eviction after this long, for a database whose reads lag behind its writes. Default: 0. */
    private Duration lag;

    /** Fail after waiting this long for another caller's load. Default: run the method instead. */
    private Duration maxWait;

    /** Fail a key's calls for this long after its query has failed. Default: retry, a few calls at a time. */
    private Duration retry;

    /** How long others wait for a row that a transaction has loaded, and may yet roll back. Default: 250ms. */
    private Duration transactionGrace;

    /** What a read does while Redis is down: raise an error, or load with a few queries at once. Default: raise. */
    private OnOutage onOutage;

    /** How many values to keep in this process's memory too. Default: 0. */
    private Integer localEntries;

    /** The longest that a value is kept in memory. Default: 1m. */
    private Duration localMaxAge;

    /** Gets {@link #stale}. */
    public Duration getStale() {
        return stale;
    }

    /** Sets {@link #stale}. */
    public void setStale(Duration stale) {
        this.stale = stale;
    }

    /** Gets {@link #refresh}. */
    public Duration getRefresh() {
        return refresh;
    }

    /** Sets {@link #refresh}. */
    public void setRefresh(Duration refresh) {
        this.refresh = refresh;
    }

    /** Gets {@link #lag}. */
    public Duration getLag() {
        return lag;
    }

    /** Sets {@link #lag}. */
    public void setLag(Duration lag) {
        this.lag = lag;
    }

    /** Gets {@link #maxWait}. */
    public Duration getMaxWait() {
        return maxWait;
    }

    /** Sets {@link #maxWait}. */
    public void setMaxWait(Duration maxWait) {
        this.maxWait = maxWait;
    }

    /** Gets {@link #retry}. */
    public Duration getRetry() {
        return retry;
    }

    /** Sets {@link #retry}. */
    public void setRetry(Duration retry) {
        this.retry = retry;
    }

    /** Gets {@link #transactionGrace}. */
    public Duration getTransactionGrace() {
        return transactionGrace;
    }

    /** Sets {@link #transactionGrace}. */
    public void setTransactionGrace(Duration transactionGrace) {
        this.transactionGrace = transactionGrace;
    }

    /** Gets {@link #onOutage}. */
    public OnOutage getOnOutage() {
        return onOutage;
    }

    /** Sets {@link #onOutage}. */
    public void setOnOutage(OnOutage onOutage) {
        this.onOutage = onOutage;
    }

    /** Gets {@link #localEntries}. */
    public Integer getLocalEntries() {
        return localEntries;
    }

    /** Sets {@link #localEntries}. */
    public void setLocalEntries(Integer localEntries) {
        this.localEntries = localEntries;
    }

    /** Gets {@link #localMaxAge}. */
    public Duration getLocalMaxAge() {
        return localMaxAge;
    }

    /** Sets {@link #localMaxAge}. */
    public void setLocalMaxAge(Duration localMaxAge) {
        this.localMaxAge = localMaxAge;
    }
}
