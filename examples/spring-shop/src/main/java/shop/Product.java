package shop;

import java.io.Serializable;

public record Product(long id, String name, String category, int priceCents) implements Serializable {}
